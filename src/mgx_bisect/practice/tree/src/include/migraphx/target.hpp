#pragma once

#include <migraphx/pass.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

struct compile_options
{
    bool offload_copy = true;
    bool fast_math    = true;
};

struct target
{
    std::string name;
    std::vector<pass> (*get_passes)(const compile_options&);

    argument copy_to(const argument& a) const { return a; }
    argument copy_from(const argument& a) const { return a; }
};

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
