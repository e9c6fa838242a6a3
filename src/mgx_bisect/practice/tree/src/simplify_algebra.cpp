#include <migraphx/simplify_algebra.hpp>
#include <migraphx/make_op.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr std::size_t budget = 10000;

void simplify_algebra::apply(module& m) const
{
    for(auto ins : m.instructions(budget))
    {
        if(ins->name() != "add")
            continue;
        auto x = ins->inputs()[0];
        auto y = ins->inputs()[1];
        if(y->name() == "neg")
            m.replace_instruction(ins, make_op("sub"), {x, y->inputs()[0]});
    }
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
