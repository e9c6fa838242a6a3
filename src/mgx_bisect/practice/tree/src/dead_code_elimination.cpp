#include <migraphx/dead_code_elimination.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr std::size_t budget = 10000;

void dead_code_elimination::apply(module& m) const
{
    auto all = m.instructions(budget);
    // Backwards, so that a dead chain goes in one sweep. The last instruction is the result.
    for(std::size_t i = all.size(); i-- > 0;)
        if(i + 1 < all.size() and all[i]->name() != "@param" and m.users(all[i]).empty())
            m.remove_instruction(all[i]);
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
