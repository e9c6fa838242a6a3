#include <migraphx/eliminate_identity.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr std::size_t budget = 10000;

void eliminate_identity::apply(module& m) const
{
    for(auto ins : m.instructions(budget))
        if(ins->name() == "identity" and ins->inputs()[0]->get_shape().standard())
            m.replace_instruction(ins, ins->inputs()[0]);
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
