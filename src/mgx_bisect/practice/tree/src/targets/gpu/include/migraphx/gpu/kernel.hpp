#pragma once

#include <migraphx/config.hpp>
#include <string>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {
namespace gpu {

// What every generated kernel takes. `y` is `x` again if the operator has one input.
struct kernel_arguments
{
    const float* x;
    const float* y;
    float* output;
    std::size_t count;
};

struct layout
{
    unsigned rank;
    unsigned lens[16];
    unsigned strides[16];
};

// The bodies of kernels. One gives `count` values of an expression in `x` and `y`, and the other
// has each block add up a row of `count`.
std::string pointwise_body(const std::string& expression);
std::string reduce_body();

std::string compile_kernel(const std::string& name, const std::string& body, const std::string& arch);
void load_kernel(const std::string& name, const std::string& code);
void launch_kernel(const std::string& name, unsigned blocks, unsigned block, kernel_arguments arguments);

// In migraphx_device.
void contiguous(const float* input, float* output, const layout& from, unsigned count);

} // namespace gpu
} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
