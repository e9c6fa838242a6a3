#pragma once

#include <migraphx/module.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

struct eliminate_common_subexpression
{
    std::string name() const { return "eliminate_common_subexpression"; }
    void apply(module& m) const;
};

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
