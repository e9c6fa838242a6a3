#pragma once

#include <migraphx/pass.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

struct target
{
    std::string name;
    std::vector<pass> passes;
};

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
