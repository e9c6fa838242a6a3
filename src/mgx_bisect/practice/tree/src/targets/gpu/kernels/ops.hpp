__device__ inline float relu(float x) { return x > 0 ? x : 0; }
__device__ inline float sub(float x, float y) { return x - y; }
