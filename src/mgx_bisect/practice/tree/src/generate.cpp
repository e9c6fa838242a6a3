#include <migraphx/generate.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

argument generate_argument(const shape& s, unsigned long seed)
{
    argument result{s};
    unsigned long long state = seed;
    for(std::size_t i = 0; i < s.elements(); i++)
    {
        state = state * 6364136223846793005ULL + 1442695040888963407ULL;
        // Sixteenths add exactly, so reordering a sum never changes it.
        result.at(i) = static_cast<float>(state >> 59) / 16 - 1;
    }
    return result;
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
