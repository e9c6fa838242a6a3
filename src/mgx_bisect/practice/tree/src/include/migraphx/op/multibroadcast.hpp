#pragma once

#include <migraphx/check_shapes.hpp>
#include <migraphx/operation.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

namespace op {

struct multibroadcast
{
    static constexpr const char* name = "multibroadcast";
    static constexpr int cost = 1;

    static shape compute_shape(const attribute& out_lens, const std::vector<shape>& inputs)
    {
        check_shapes{inputs, name}.has(1);
        const auto& input = inputs[0];
        const auto& lens  = out_lens.numbers;
        if(input.ndim() > lens.size())
            MIGRAPHX_THROW("multibroadcast: Input has too many axes");
        auto strides = lens;
        auto added   = lens.size() - input.ndim();
        for(std::size_t d = 0; d < lens.size(); d++)
        {
            bool kept = d >= added and input.lens()[d - added] == lens[d];
            if(d >= added and not kept and input.lens()[d - added] != 1)
                MIGRAPHX_THROW("multibroadcast: Input cannot be broadcast");
            strides[d] = kept ? input.strides()[d - added] : 0;
        }
        return {input.type(), lens, strides};
    }

    static argument compute(const attribute&, const shape& output, const std::vector<argument>& args)
    {
        return args[0].reshape(output);
    }
};

} // namespace op

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
