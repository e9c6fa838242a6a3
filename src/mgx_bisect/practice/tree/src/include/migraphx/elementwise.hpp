#pragma once

#include <migraphx/check_shapes.hpp>
#include <migraphx/operation.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

template <class Op, std::size_t Arity>
struct elementwise
{
    static shape compute_shape(const attribute&, const std::vector<shape>& inputs)
    {
        check_shapes{inputs, Op::name}.has(Arity).same_dims();
        return {inputs[0].type(), inputs[0].lens()};
    }

    static argument compute(const attribute&, const shape& output, const std::vector<argument>& args)
    {
        argument result{output};
        for(std::size_t i = 0; i < output.elements(); i++)
        {
            if constexpr(Arity == 1)
                result.at(i) = Op::apply(args[0].at(i));
            else
                result.at(i) = Op::apply(args[0].at(i), args[1].at(i));
        }
        return result;
    }
};

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
