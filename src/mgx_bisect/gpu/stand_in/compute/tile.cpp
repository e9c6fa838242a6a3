#include "tile.hpp"

#include <algorithm>
#include <memory>

namespace mgx {
namespace {

// Adds to two vectors of rows in some columns, which stay in registers meanwhile. The vectors may
// reach past the tile's last row, into room whose sums nothing reads.
template <int Bytes, int Columns, class T>
[[gnu::always_inline]] inline void add_block(tile<T>& t, int row, int column, int depth)
{
    typedef T vector __attribute__((vector_size(Bytes), may_alias));
    vector sums[Columns][2];
#pragma GCC unroll 6
    for(int j = 0; j < Columns; j++)
    {
        sums[j][0] = reinterpret_cast<vector*>(t.sums(column + j) + row)[0];
        sums[j][1] = reinterpret_cast<vector*>(t.sums(column + j) + row)[1];
    }
    const T *left = t.left(0) + row, *right = t.right(column);
    for(int k = 0; k < depth; k++, left += t.leading, right++)
    {
        const vector upper = reinterpret_cast<const vector*>(left)[0];
        const vector lower = reinterpret_cast<const vector*>(left)[1];
#pragma GCC unroll 6
        for(int j = 0; j < Columns; j++)
        {
            sums[j][0] += upper * right[j * t.leading];
            sums[j][1] += lower * right[j * t.leading];
        }
    }
#pragma GCC unroll 6
    for(int j = 0; j < Columns; j++)
    {
        reinterpret_cast<vector*>(t.sums(column + j) + row)[0] = sums[j][0];
        reinterpret_cast<vector*>(t.sums(column + j) + row)[1] = sums[j][1];
    }
}

template <int Bytes, class T>
[[gnu::always_inline]] inline void add_blocks(tile<T>& t, int depth)
{
    for(int row = 0; row < t.rows; row += 2 * Bytes / sizeof(T))
    {
        int column = 0;
        for(; column + 6 <= t.columns; column += 6)
            add_block<Bytes, 6>(t, row, column, depth);
        for(; column + 2 <= t.columns; column += 2)
            add_block<Bytes, 2>(t, row, column, depth);
        if(column < t.columns)
            add_block<Bytes, 1>(t, row, column, depth);
    }
}

#ifdef __x86_64__
template <class T>
__attribute__((target("avx512f,fma"))) void add_with_avx512(tile<T>& t, int depth)
{
    add_blocks<64>(t, depth);
}

template <class T>
__attribute__((target("avx2,fma"))) void add_with_avx2(tile<T>& t, int depth)
{
    add_blocks<32>(t, depth);
}
#endif

} // namespace

template <class T>
tile<T>& tile<T>::begin(int rows, int columns)
{
    thread_local const auto own = std::make_unique<tile>();
    own->rows                   = rows;
    own->columns                = columns;
    std::fill_n(own->totals, columns * leading, 0);
    return *own;
}

template <class T>
void tile<T>::add_product(int depth)
{
#ifdef __x86_64__
    if(__builtin_cpu_supports("avx512f"))
        return add_with_avx512(*this, depth);
    if(__builtin_cpu_supports("avx2") and __builtin_cpu_supports("fma"))
        return add_with_avx2(*this, depth);
#endif
    add_blocks<16>(*this, depth);
}

template class tile<float>;
template class tile<double>;

} // namespace mgx
