#pragma once

#include <migraphx/target.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

bool register_target(const target& t);
target make_target(const std::string& name);

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
