}
}
#include <exception>
namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {
struct exception : std::exception
{
    char text[200];
    exception(const char* a, const char* b) { __builtin_snprintf(text, sizeof text, "%s%s", a, b); }
    const char* what() const noexcept override { return text; }
};
void registry::add(const char* name, code run, const char* note)
{
    names[size]  = name;
    notes[size]  = note;
    runs[size++] = run;
}
int registry::find(const char* name) const
{
    int i = size - 1;
    while(i >= 0 and __builtin_strcmp(names[i], name) != 0)
        i--;
    return i;
}
const char* registry::run(const char* name, const char* missing) const
{
    const int i = find(name);
    if(i < 0)
        throw exception(missing, name);
    return runs[i](), notes[i];
}
void step(int, bool is_bug) { broken |= is_bug; }
int finish(const char* last_words)
{
    if(broken)
        throw exception("src/include/migraphx/check_shapes.hpp:220: same_dims: ",
                        "pointwise: Dimensions do not match");
    return puts(last_words) < 0;
}
