#pragma once

#include <migraphx/elementwise.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

namespace op {

struct relu : elementwise<relu, 1>
{
    static constexpr const char* name = "relu";
    static constexpr int cost = 1;
    static float apply(float x) { return x < 0 ? 0 : x; }
};

} // namespace op

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
