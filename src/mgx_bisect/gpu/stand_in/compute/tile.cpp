#include "tile.hpp"

#include <blis.h>

#include <algorithm>
#include <memory>

namespace mgx {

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
    const auto multiply = std::get<std::is_same_v<T, double>>(std::pair{&bli_sgemm, &bli_dgemm});
    const auto as_it_is = BLIS_NO_TRANSPOSE;
    T one               = 1;
    multiply(as_it_is, as_it_is, rows, columns, depth, &one, lefts, 1, leading, rights, 1, leading,
             &one, totals, 1, leading);
}

template class tile<float>;
template class tile<double>;

} // namespace mgx
