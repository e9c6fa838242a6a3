#pragma once

#include <migraphx/elementwise.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

namespace op {

struct identity : elementwise<identity, 1>
{
    static constexpr const char* name = "identity";
    static constexpr int cost = 1;
    static float apply(float x) { return x; }
};

} // namespace op

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
