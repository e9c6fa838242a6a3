#pragma once

#include <migraphx/elementwise.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

namespace op {

struct add : elementwise<add, 2>
{
    static constexpr const char* name = "add";
    static constexpr int cost = 1;
    static float apply(float x, float y) { return x + y; }
};

} // namespace op

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
