#include <migraphx/config.hpp>

int tf_graph_node();

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

// No TensorFlow model is read. The driver links this library, as MIGraphX's does.
int tf_node_field() { return tf_graph_node(); }

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
