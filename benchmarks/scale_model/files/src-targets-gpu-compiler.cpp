static registry compilers;
void register_compiler(const char* name, code run) { compilers.add(name, run); }
void run_compiler(const char* name) { compilers.run(name, "No compiler for "); }
