// What all of the scale model's sources share. It needs no standard header, so it compiles at once.
#pragma once
#include <migraphx/version.h>

extern "C" int puts(const char*);
extern "C" int system(const char*);

#define COST(name, text) __attribute__((used)) static const char name[] = text;
#define REGISTER(name, ...) static const bool registered_##name = (__VA_ARGS__, true);
#define MIGRAPHX_REGISTER_OP(op, cost) \
    COST(cost_##op, cost) REGISTER(op, register_op(op_##op{}.name(), run_##op))
#define MIGRAPHX_REGISTER_TARGET(name, run) REGISTER(run, register_target(name, run))
#define REGISTER_PARSER(type, run) REGISTER(type, register_op_parser(type{}.operators().first, run))
#define REGISTER_COMPILER(type, run) REGISTER(type, register_compiler(type{}.names().first, run))

namespace std {
struct text // in the place of std::string
{
    const char* data;
    text(const char* s) : data(s) {}
};
}

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

inline bool never = false, broken = false;
void step(int writer, bool is_bug = false);

extern "C" void use_onnx_onnx_proto(); // as protobuf names nothing in this namespace

using code = void (*)();
struct registry
{
    const char *names[256], *notes[256];
    code runs[256];
    int size;
    void add(const char* name, code run, const char* note = nullptr);
    int find(const char* name) const; // or -1
    // Runs what has that name, and returns its note. Throws `missing` and the name if nothing has.
    const char* run(const char* name, const char* missing) const;
};

struct op_desc { const char *onnx_name, *op_name; };
struct op_descs { op_desc first; };
struct names_type { const char* first; };
template <class> struct op_parser {};
template <class> struct compiler {};

void register_op(const char* name, code run);
struct operation { ~operation() {} };
operation load_op(const std::text& name);
bool has_op(const std::text& name);
void make_op(const char* name);
void register_op_parser(op_desc desc, code run);
void parse_node(const char* name);
void register_compiler(const char* name, code run);
bool has_compiler_for(const std::text& name);
void run_compiler(const char* name);
void register_target(const char* name, code run);
void make_target(const char* name);
int finish(const char* last_words);

}
}
