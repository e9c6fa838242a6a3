extern "C" void* dlopen(const char*, int) noexcept;
static registry targets;
void register_target(const char* name, code run) { targets.add(name, run); }
void make_target(const char* name)
{
    char library[40];
    __builtin_snprintf(library, sizeof library, "libmigraphx_%s.so", name);
    dlopen(library, 2);
    targets.run(name, "Dynamic loading or symbol lookup failed with libmigraphx_");
}
