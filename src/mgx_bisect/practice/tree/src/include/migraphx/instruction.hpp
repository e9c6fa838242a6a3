#pragma once

#include <migraphx/operation.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

struct instruction;
using instruction_ref = instruction*;

struct instruction
{
    operation op;
    shape result;
    std::vector<instruction_ref> arguments;

    std::string name() const { return op.name(); }
    const operation& get_operator() const { return op; }
    const shape& get_shape() const { return result; }
    const std::vector<instruction_ref>& inputs() const { return arguments; }
};

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
