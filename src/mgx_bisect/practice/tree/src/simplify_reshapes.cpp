#include <migraphx/simplify_reshapes.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr std::size_t budget = 10000;

void simplify_reshapes::apply(module& m) const
{
    for(auto ins : m.instructions(budget))
        if(ins->name() == "reshape" and ins->inputs()[0]->name() == "reshape")
            m.replace_instruction(ins, ins->get_operator(), ins->inputs()[0]->inputs());
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
