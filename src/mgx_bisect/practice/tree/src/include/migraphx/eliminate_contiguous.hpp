#pragma once

#include <migraphx/module.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

struct eliminate_contiguous
{
    std::string op_name;

    std::string name() const { return "eliminate_contiguous"; }
    void apply(module& m) const;
};

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
