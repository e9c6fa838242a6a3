#include <migraphx/eliminate_contiguous.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr std::size_t budget = 10000;

static bool needs_standard(instruction_ref user)
{
    return user->name() == "@return" or user->name() == "reshape";
}

void eliminate_contiguous::apply(module& m) const
{
    for(auto ins : m.instructions(budget))
    {
        if(ins->name() != op_name)
            continue;
        auto input  = ins->inputs()[0];
        bool needed = false;
        for(auto user : m.users(ins))
            needed = needed or needs_standard(user);
        if(input->get_shape().standard() or not needed)
            m.replace_instruction(ins, input);
    }
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
