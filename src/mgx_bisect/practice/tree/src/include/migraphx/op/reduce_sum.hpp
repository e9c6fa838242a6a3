#pragma once

#include <migraphx/check_shapes.hpp>
#include <migraphx/operation.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

namespace op {

struct reduce_sum
{
    static constexpr const char* name = "reduce_sum";
    static constexpr int cost = 1;

    static shape compute_shape(const attribute& axes, const std::vector<shape>& inputs)
    {
        check_shapes{inputs, name}.has(1);
        auto lens = inputs[0].lens();
        for(auto axis : axes.numbers)
            lens.at(axis) = 1;
        return {inputs[0].type(), lens};
    }

    static argument compute(const attribute&, const shape& output, const std::vector<argument>& args)
    {
        // A stride of zero sends every element along a reduced axis to the same sum.
        const auto& input = args[0].get_shape();
        auto strides      = output.strides();
        for(std::size_t d = 0; d < output.ndim(); d++)
            if(output.lens()[d] == 1)
                strides[d] = 0;
        argument result{output};
        auto sums = result.reshape({input.type(), input.lens(), strides});
        for(std::size_t i = 0; i < input.elements(); i++)
            sums.at(i) += args[0].at(i);
        return result;
    }
};

} // namespace op

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
