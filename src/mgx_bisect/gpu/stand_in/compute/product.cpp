#include "product.hpp"

#include "tile.hpp"
#include "work.hpp"

namespace mgx {
namespace {

// Reads in the direction in which the elements adjoin, and writes by columns.
template <class T>
void load_block(const matrix& whole, std::int64_t start, int rows, int columns, T* block)
{
    if(whole.row_step == 1)
    {
        for(int j = 0; j < columns; j++)
            whole.memory.load(start + j * whole.column_step, 1, rows, block + j * tile<T>::leading);
        return;
    }
    T line[tile<T>::leading];
    for(int i = 0; i < rows; i++)
    {
        whole.memory.load(start + i * whole.row_step, whole.column_step, columns, line);
        for(int j = 0; j < columns; j++)
            block[j * tile<T>::leading + i] = line[j];
    }
}

template <class T>
void multiply_tile(const product& p, std::int64_t batch, std::int64_t row, std::int64_t column)
{
    const int rows = piece(p.rows, row, tile_rows), columns = piece(p.columns, column, tile_columns);
    auto& t        = tile<T>::begin(rows, columns);
    for(std::int64_t done = 0; done < p.depth and p.alpha != 0; done += tile_depth)
    {
        const int depth = piece(p.depth, done, tile_depth);
        load_block(p.a, p.a.place(batch, row, done), rows, depth, t.left(0));
        load_block(p.b, p.b.place(batch, done, column), depth, columns, t.right(0));
        t.add_product(depth);
    }
    const T alpha = p.alpha, beta = p.beta;
    T added[tile_rows] = {};
    for(int j = 0; j < columns; j++)
    {
        T* sums = t.sums(j);
        if(beta != 0)
            p.c.memory.load(p.c.place(batch, row, column + j), p.c.row_step, rows, added);
        if(alpha != 1 or beta != 0)
            for(int i = 0; i < rows; i++)
                sums[i] = alpha * sums[i] + beta * added[i];
        p.d.memory.store(p.d.place(batch, row, column + j), p.d.row_step, rows, sums);
    }
}

} // namespace

void product::run(const char* name) const
{
    const std::int64_t down = pieces(rows, tile_rows), across = pieces(columns, tile_columns);
    const auto multiply = needs_double(a.memory.type) ? multiply_tile<double> : multiply_tile<float>;
    run_on_device(name, batches * down * across, [&](std::int64_t part) {
        const std::int64_t row = part / across % down * tile_rows;
        multiply(*this, part / across / down, row, part % across * tile_columns);
    });
}

} // namespace mgx
