add_parser_library(tf)
