#include <migraphx/fuse_pointwise.hpp>
#include <migraphx/check_shapes.hpp>
#include <migraphx/make_op.hpp>
#include <migraphx/register_op.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr std::size_t budget = 10000;

struct pointwise
{
    static constexpr const char* name = "pointwise";
    static constexpr int cost = 1;

    static shape compute_shape(const attribute&, const std::vector<shape>& inputs)
    {
        check_shapes{inputs, name}.same_dims();
        return {inputs[0].type(), inputs[0].lens()};
    }

    static argument compute(const attribute& op, const shape& output, const std::vector<argument>& args)
    {
        return make_op(op.word).compute(output, args);
    }
};
MIGRAPHX_REGISTER_OP(pointwise)

static bool is_pointwise(const std::string& name)
{
    return name == "add" or name == "sub" or name == "mul" or name == "div";
}

static instruction_ref skip_broadcast(instruction_ref ins)
{
    if(ins->name() != "multibroadcast")
        return ins;
    auto input = ins->inputs()[0];
    return input->get_shape().lens() == ins->get_shape().lens() ? input : ins;
}

void fuse_pointwise::apply(module& m) const
{
    for(auto ins : m.instructions(budget))
    {
        if(not is_pointwise(ins->name()))
            continue;
        auto inputs = ins->inputs();
        for(auto& input : inputs)
            input = skip_broadcast(input);
        m.replace_instruction(ins, make_op("pointwise", {{"op", ins->name().c_str()}}), inputs);
    }
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
