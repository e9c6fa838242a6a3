// Newer compilers warn of this macro, which is an error here, as it is in MIGraphX of 2024.
__device__ inline unsigned lane() { return threadIdx.x % __AMDGCN_WAVEFRONT_SIZE; }
__device__ inline unsigned global_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
