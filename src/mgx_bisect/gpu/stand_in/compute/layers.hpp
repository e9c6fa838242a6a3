// MIOpen's layers that have no weights. They compute in float, and sum in double.
#pragma once

#include "tensor.hpp"

namespace mgx {

// What a layer reads or writes.
struct placed_tensor : tensor
{
    const void* data;

    elements memory() const { return {type, data}; }
};

struct pooling
{
    enum kind
    {
        maximum,
        average,
        average_with_padding
    };

    kind mode = maximum;
    window slide;
    std::array<std::int64_t, 3> lengths{1, 1, 1};

    void run(const char* name, const placed_tensor& x, const placed_tensor& y) const;
};

// Local response normalization across channels, for tensors of four axes.
struct normalization
{
    std::int64_t channels = 0;
    double alpha = 0, beta = 0, bias = 0;

    void run(const char* name, const placed_tensor& x, const placed_tensor& y) const;
};

struct activation
{
    // In the order of miopenActivationMode_t.
    enum kind
    {
        identity,
        logistic,
        tanh,
        relu,
        softplus,
        absolute,
        power,
        clipped_relu,
        leaky_relu,
        elu
    };

    kind mode   = identity;
    float alpha = 0, beta = 0, gamma = 0;

    void apply(float* values, int count) const;
    void run(const char* name, const placed_tensor& x, const placed_tensor& y) const;
};

} // namespace mgx
