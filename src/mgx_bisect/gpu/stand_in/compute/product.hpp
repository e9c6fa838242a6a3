// Products of matrices, as BLAS describes them.
#pragma once

#include "elements.hpp"

namespace mgx {

struct matrix
{
    elements memory;
    std::int64_t row_step;
    std::int64_t column_step;
    std::int64_t batch_step;

    // As BLAS describes an operand: stored by columns, and then perhaps transposed.
    static matrix of_blas(elements memory, bool transposed, std::int64_t leading, std::int64_t batch_step)
    {
        return {memory, transposed ? leading : 1, transposed ? 1 : leading, batch_step};
    }

    std::int64_t place(std::int64_t batch, std::int64_t row, std::int64_t column) const
    {
        return batch * batch_step + row * row_step + column * column_step;
    }
};

// d = alpha a b + beta c. What a factor of 0 multiplies is not read.
struct product
{
    std::int64_t batches, rows, columns, depth;
    double alpha, beta;
    matrix a, b, c, d;

    void run(const char* name) const;
};

} // namespace mgx
