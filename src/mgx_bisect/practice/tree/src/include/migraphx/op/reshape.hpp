#pragma once

#include <migraphx/check_shapes.hpp>
#include <migraphx/operation.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

namespace op {

struct reshape
{
    static constexpr const char* name = "reshape";
    static constexpr int cost = 1;

    static shape compute_shape(const attribute& dims, const std::vector<shape>& inputs)
    {
        check_shapes{inputs, name}.has(1).standard();
        shape output{inputs[0].type(), dims.numbers};
        if(output.elements() != inputs[0].elements())
            MIGRAPHX_THROW("reshape: Wrong number of elements");
        return output;
    }

    static argument compute(const attribute&, const shape& output, const std::vector<argument>& args)
    {
        return args[0].reshape(output);
    }
};

} // namespace op

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
