#include <migraphx/gpu/kernel.hpp>
#include <hip/hip_runtime.h>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {
namespace gpu {

__global__ void contiguous_kernel(const float* input, float* output, layout from, unsigned count)
{
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if(i >= count)
        return;
    unsigned offset = 0;
    for(unsigned d = from.rank, rest = i; d-- > 0; rest /= from.lens[d])
        offset += rest % from.lens[d] * from.strides[d];
    output[i] = input[offset];
}

void contiguous(const float* input, float* output, const layout& from, unsigned count)
{
    contiguous_kernel<<<(count + 63) / 64, 64>>>(input, output, from, count);
}

} // namespace gpu
} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
