#pragma once

#include <migraphx/elementwise.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

namespace op {

struct contiguous : elementwise<contiguous, 1>
{
    static constexpr const char* name = "contiguous";
    static constexpr int cost = 1;
    static float apply(float x) { return x; }
};

} // namespace op

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
