#pragma once

#include <migraphx/operation.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

bool register_op(const operator_table* table);
bool has_op(const std::string& name);
operation load_op(const std::string& name);

#define MIGRAPHX_REGISTER_OP(T)                                                               \
    static const migraphx::operator_table table{T::name, T::cost, T::compute_shape, T::compute}; \
    [[maybe_unused]] static const bool registered = migraphx::register_op(&table);

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
