static registry compilers;
void register_compiler(const char* name, code run) { compilers.add(name, run); }
bool has_compiler_for(const std::text& name) { return compilers.find(name.data) >= 0; }
void run_compiler(const char* name) { compilers.run(name, "No compiler for "); }
