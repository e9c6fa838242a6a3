// Convolutions, as products of a matrix of patches with one of weights.
#pragma once

#include "tensor.hpp"

#include <functional>

namespace mgx {

// Changes some sums of one channel of the output before they are stored.
using epilogue = std::function<void(std::int64_t channel, float* sums, int count)>;

struct convolution
{
    window slide;
    std::int64_t groups = 1;
    // Whether each input is spread over a window of the output, and the weights' first axis is for
    // the input's channels. That is also the gradient of a convolution's data.
    std::int64_t transposed = 0;
    tensor input, weights, output;

    // The output's extents may be any: what lies beyond the input is padding.
    bool is_consistent() const;

    // Only a convolution of floats can have an epilogue.
    void run(const char* name, const void* x, const void* w, void* y, const epilogue& finish = {}) const;
};

} // namespace mgx
