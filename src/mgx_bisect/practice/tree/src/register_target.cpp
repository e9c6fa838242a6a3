#include <migraphx/register_target.hpp>
#include <dlfcn.h>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

static std::vector<target>& targets()
{
    static std::vector<target> registered;
    return registered;
}

bool register_target(const target& t)
{
    targets().push_back(t);
    return true;
}

target make_target(const std::string& name)
{
    const auto library = "libmigraphx_" + name + ".so";
    if(dlopen(library.c_str(), RTLD_NOW) == nullptr)
        MIGRAPHX_THROW("Dynamic loading or symbol lookup failed with " + library);
    for(const auto& t : targets())
        if(t.name == name)
            return t;
    MIGRAPHX_THROW("Requested target '" + name + "' is not loaded or not supported");
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
