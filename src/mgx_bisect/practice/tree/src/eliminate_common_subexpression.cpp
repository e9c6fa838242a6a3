#include <migraphx/eliminate_common_subexpression.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr std::size_t budget = 10000;

static bool same_value(instruction_ref x, instruction_ref y)
{
    return to_string(x->get_operator()) == to_string(y->get_operator()) and x->inputs() == y->inputs();
}

void eliminate_common_subexpression::apply(module& m) const
{
    auto all = m.instructions(budget);
    for(std::size_t i = 0; i < all.size(); i++)
    {
        if(all[i]->inputs().empty())
            continue;
        for(std::size_t j = 0; j < i; j++)
            if(same_value(all[i], all[j]))
                m.replace_instruction(all[i], all[j]);
    }
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
