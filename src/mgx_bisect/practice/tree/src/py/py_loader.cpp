#include <migraphx/config.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

// No model in Python is read. These libraries have the place that MIGraphX gives its loaders.
bool loads_python_models() { return false; }

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
