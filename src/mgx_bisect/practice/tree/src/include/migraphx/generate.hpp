#pragma once

#include <migraphx/argument.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

argument generate_argument(const shape& s, unsigned long seed = 0);

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
