#pragma once

#include <migraphx/pass.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

class program;

void run_passes(module& m, const std::vector<pass>& passes);
void run_passes(program& p, const std::vector<pass>& passes);

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
