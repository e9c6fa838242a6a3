#include "layers.hpp"

#include "work.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

namespace mgx {
namespace {

// The part of a window that lies in the input, along one axis.
struct span
{
    std::int64_t first, end;

    std::int64_t length() const { return std::max<std::int64_t>(end - first, 0); }
};

span span_of(const pooling& p, const tensor& x, int axis, std::int64_t output)
{
    const std::int64_t first = output * p.slide.strides[axis] - p.slide.padding[axis];
    return {std::max<std::int64_t>(first, 0), std::min(first + p.lengths[axis], x.extent(axis))};
}

// Pools whole lines of the input into one, which leaves the last axis to do.
void pool_lines(const pooling& p,
                const placed_tensor& x,
                std::int64_t start,
                span deep,
                span high,
                std::vector<double>& pooled)
{
    thread_local std::vector<float> line;
    line.resize(x.extent(2));
    pooled.assign(line.size(), p.mode == pooling::maximum ? -INFINITY : 0);
    for(std::int64_t d = deep.first; d < deep.end; d++)
        for(std::int64_t h = high.first; h < high.end; h++)
        {
            x.memory().load(start + d * x.step(0) + h * x.step(1), x.step(2), line.size(), line.data());
            for(std::size_t w = 0; w < line.size(); w++)
                pooled[w] = p.mode == pooling::maximum ? std::max<double>(pooled[w], line[w])
                                                       : pooled[w] + line[w];
        }
}

double pool_span(const pooling& p, const std::vector<double>& pooled, span wide, std::int64_t lines)
{
    double result = p.mode == pooling::maximum ? -INFINITY : 0;
    for(std::int64_t w = wide.first; w < wide.end; w++)
        result = p.mode == pooling::maximum ? std::max(result, pooled[w]) : result + pooled[w];
    if(p.mode == pooling::average)
        return result / std::max<std::int64_t>(lines * wide.length(), 1);
    return p.mode == pooling::maximum ? result : result / (p.lengths[0] * p.lengths[1] * p.lengths[2]);
}

float activated(const activation& a, float x)
{
    switch(a.mode)
    {
    case activation::identity: break;
    case activation::logistic: return 1 / (1 + std::exp(-x));
    case activation::tanh: return a.beta * std::tanh(a.alpha * x);
    case activation::relu: return x > 0 ? x : 0;
    case activation::softplus: return std::max(x, 0.0F) + std::log1p(std::exp(-std::fabs(x)));
    case activation::absolute: return std::fabs(x);
    case activation::power: return std::pow(a.alpha + a.beta * x, a.gamma);
    case activation::clipped_relu: return std::min(a.alpha, x > 0 ? x : 0);
    case activation::leaky_relu: return x > 0 ? x : a.alpha * x;
    case activation::elu: return x > 0 ? x : a.alpha * std::expm1(x);
    }
    return x;
}

} // namespace

void pooling::run(const char* name, const placed_tensor& x, const placed_tensor& y) const
{
    run_on_device(name, y.lengths[0] * y.lengths[1], [&](std::int64_t part) {
        const std::int64_t n = part / y.lengths[1], c = part % y.lengths[1];
        std::vector<double> pooled, results(y.extent(2));
        for(std::int64_t d = 0; d < y.extent(0); d++)
            for(std::int64_t h = 0; h < y.extent(1); h++)
            {
                const span deep = span_of(*this, x, 0, d), high = span_of(*this, x, 1, h);
                pool_lines(*this, x, n * x.strides[0] + c * x.strides[1], deep, high, pooled);
                const std::int64_t lines = deep.length() * high.length();
                for(std::size_t w = 0; w < results.size(); w++)
                    results[w] = pool_span(*this, pooled, span_of(*this, x, 2, w), lines);
                const std::int64_t start =
                    n * y.strides[0] + c * y.strides[1] + d * y.step(0) + h * y.step(1);
                y.memory().store(start, y.step(2), results.size(), results.data());
            }
    });
}

void normalization::run(const char* name, const placed_tensor& x, const placed_tensor& y) const
{
    const int width = x.lengths[3];
    run_on_device(name, x.lengths[0] * x.lengths[1], [&](std::int64_t part) {
        const std::int64_t n = part / x.lengths[1], c = part % x.lengths[1];
        const std::int64_t first = std::max<std::int64_t>(c - (channels - 1) / 2, 0);
        const std::int64_t end   = std::min(c + channels / 2 + 1, x.lengths[1]);
        std::vector<double> line(width), squares;
        for(std::int64_t h = 0; h < x.lengths[2]; h++)
        {
            const auto load = [&](std::int64_t channel) {
                const std::int64_t start = n * x.strides[0] + channel * x.strides[1] + h * x.strides[2];
                x.memory().load(start, x.strides[3], width, line.data());
            };
            squares.assign(width, 0);
            for(std::int64_t near = first; near < end; near++)
            {
                load(near);
                for(int w = 0; w < width; w++)
                    squares[w] += line[w] * line[w];
            }
            load(c);
            for(int w = 0; w < width; w++)
                line[w] *= std::pow(bias + alpha / channels * squares[w], -beta);
            const std::int64_t start = n * y.strides[0] + c * y.strides[1] + h * y.strides[2];
            y.memory().store(start, y.strides[3], width, line.data());
        }
    });
}

void activation::apply(float* values, int count) const
{
    for(int i = 0; i < count; i++)
        values[i] = activated(*this, values[i]);
}

void activation::run(const char* name, const placed_tensor& x, const placed_tensor& y) const
{
    constexpr int each = 1024;
    run_on_device(name, pieces(x.count(), each), [&](std::int64_t part) {
        const int count = piece(x.count(), part * each, each);
        std::int64_t read[each], written[each];
        for(int i = 0; i < count; i++)
        {
            read[i]    = x.place(part * each + i);
            written[i] = y.place(part * each + i);
        }
        float values[each];
        x.memory().gather(0, read, count, values);
        apply(values, count);
        y.memory().scatter(0, written, count, values);
    });
}

} // namespace mgx
