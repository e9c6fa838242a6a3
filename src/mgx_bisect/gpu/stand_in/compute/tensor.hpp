// MIOpen's tensors, and the windows that slide over them.
#pragma once

#include "elements.hpp"

#include <array>

namespace mgx {

// The axes are the batch, the channels, and then those of space. Any layout is told by its strides.
struct tensor
{
    static constexpr int most_axes = 8;

    element type      = element::f32;
    std::int64_t rank = 0;
    std::array<std::int64_t, most_axes> lengths{}, strides{};

    std::int64_t count() const
    {
        std::int64_t all = 1;
        for(int axis = 0; axis < rank; axis++)
            all *= lengths[axis];
        return all;
    }

    // Of the element with this index, where the last axis counts fastest.
    std::int64_t place(std::int64_t index) const
    {
        std::int64_t sum = 0;
        for(int axis = rank; axis-- > 0; index /= lengths[axis])
            sum += index % lengths[axis] * strides[axis];
        return sum;
    }

    // Space is taken to have three axes, of which the first ones have length 1 if it has fewer.
    std::int64_t extent(int axis) const { return axis + rank < 5 ? 1 : lengths[axis + rank - 3]; }
    std::int64_t step(int axis) const { return axis + rank < 5 ? 0 : strides[axis + rank - 3]; }
};

// Along the three axes of space.
struct window
{
    std::int64_t rank = 0;
    std::array<std::int64_t, 3> padding{0, 0, 0}, strides{1, 1, 1}, dilations{1, 1, 1};

    bool slides_over(const tensor& whole) const { return rank > 0 and whole.rank == rank + 2; }
};

} // namespace mgx
