// The piece of a product that one core computes at a time. Tiles have a fixed size, so no result
// depends on the number of cores. BLIS multiplies them, since threads can share its serial build,
// which is not so of Debian's OpenBLAS.
#pragma once

namespace mgx {

inline constexpr int tile_rows = 256, tile_columns = 132, tile_depth = 256;

// T is float or double.
template <class T>
class tile
{
    public:
    // From one column to the next. A power of two would put them all in the same sets of the cache.
    static constexpr int leading = 272;

    // This thread's tile, with sums of 0.
    static tile& begin(int rows, int columns);

    // The columns of the operands, which the caller fills, and those of the result.
    T* left(int column) { return lefts + column * leading; }
    T* right(int column) { return rights + column * leading; }
    T* sums(int column) { return totals + column * leading; }

    void add_product(int depth);

    int rows = 0, columns = 0;

    private:
    static_assert(leading >= tile_rows and leading >= tile_depth);
    alignas(64) T lefts[tile_depth * leading];
    alignas(64) T rights[tile_columns * leading];
    alignas(64) T totals[tile_columns * leading];
};

} // namespace mgx
