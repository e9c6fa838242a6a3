#pragma once

#include <migraphx/config.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr bool has_executors = MIGRAPHX_HAS_EXECUTORS;

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
