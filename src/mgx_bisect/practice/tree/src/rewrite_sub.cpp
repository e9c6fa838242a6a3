#include <migraphx/rewrite_sub.hpp>
#include <migraphx/make_op.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr std::size_t budget = 10000;

void rewrite_sub::apply(module& m) const
{
    for(auto ins : m.instructions(budget))
    {
        if(ins->name() != "sub")
            continue;
        auto negated = m.insert_instruction(ins, make_op("neg"), {ins->inputs()[1]});
        m.replace_instruction(ins, make_op("add"), {ins->inputs()[0], negated});
    }
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
