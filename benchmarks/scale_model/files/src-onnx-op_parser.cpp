static registry parsers;
void register_op_parser(op_desc desc, code run) { parsers.add(desc.onnx_name, run, desc.op_name); }
void parse_node(const char* name) { make_op(parsers.run(name, "Unknown operator: ")); }
