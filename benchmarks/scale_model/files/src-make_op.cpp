void make_op(const char* name) { load_op(name); }
