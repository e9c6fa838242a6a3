#pragma once

#include <migraphx/check_shapes.hpp>
#include <migraphx/operation.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

namespace op {

struct transpose
{
    static constexpr const char* name = "transpose";
    static constexpr int cost = 1;

    static shape compute_shape(const attribute& permutation, const std::vector<shape>& inputs)
    {
        check_shapes{inputs, name}.has(1);
        auto lens    = inputs[0].lens();
        auto strides = inputs[0].strides();
        for(std::size_t d = 0; d < lens.size(); d++)
        {
            lens[d]    = inputs[0].lens().at(permutation.numbers.at(d));
            strides[d] = inputs[0].strides().at(permutation.numbers.at(d));
        }
        return {inputs[0].type(), lens, strides};
    }

    static argument compute(const attribute&, const shape& output, const std::vector<argument>& args)
    {
        return args[0].reshape(output);
    }
};

} // namespace op

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
