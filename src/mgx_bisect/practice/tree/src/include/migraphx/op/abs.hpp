#pragma once

#include <migraphx/elementwise.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

namespace op {

struct abs : elementwise<abs, 1>
{
    static constexpr const char* name = "abs";
    static constexpr int cost = 1;
    static float apply(float x) { return x < 0 ? -x : x; }
};

} // namespace op

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
