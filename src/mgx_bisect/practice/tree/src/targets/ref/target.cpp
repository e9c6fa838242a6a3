#include <migraphx/dead_code_elimination.hpp>
#include <migraphx/eliminate_identity.hpp>
#include <migraphx/register_target.hpp>
#include <migraphx/simplify_algebra.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

[[maybe_unused]] static const bool registered =
    register_target({"ref", {eliminate_identity{}, simplify_algebra{}, dead_code_elimination{}}});

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
