#include "index.hpp"

__device__ inline float wave_sum(float x)
{
    for(int distance = warpSize / 2; distance > 0; distance /= 2)
        x += __shfl_xor(x, distance);
    return x;
}

// Each wave leaves its sum in shared memory, from which every lane adds them up.
__device__ inline float block_sum(float x)
{
    __shared__ float sums[32];
    x = wave_sum(x);
    if(lane() == 0)
        sums[threadIdx.x / warpSize] = x;
    __syncthreads();
    float total = 0;
    for(unsigned wave = 0; wave < blockDim.x / warpSize; wave++)
        total += sums[wave];
    return total;
}
