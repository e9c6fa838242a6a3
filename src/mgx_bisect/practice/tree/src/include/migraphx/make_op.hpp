#pragma once

#include <migraphx/operation.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

operation make_op(const std::string& name, std::initializer_list<attribute> attributes = {});

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
