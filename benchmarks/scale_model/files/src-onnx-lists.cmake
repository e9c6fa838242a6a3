add_parser_library(onnx)
