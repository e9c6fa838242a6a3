#pragma once

#include <migraphx/shape.hpp>
#include <migraphx/shared.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

template <class T>
struct tensor_view
{
    using value_type = T;

    struct iterator
    {
        using iterator_category = std::forward_iterator_tag;
        using value_type        = T;
        using difference_type   = std::ptrdiff_t;
        using pointer           = T*;
        using reference         = T&;

        const tensor_view* view;
        std::size_t i;

        T& operator*() const { return (*view)[i]; }
        iterator& operator++() { return ++i, *this; }
        iterator operator++(int) { return {view, i++}; }
        bool operator==(const iterator& other) const { return i == other.i; }
        bool operator!=(const iterator& other) const { return i != other.i; }
    };

    shape layout;
    T* values;

    const shape& get_shape() const { return layout; }
    std::size_t size() const { return layout.elements(); }
    T& operator[](std::size_t i) const { return values[layout.index(i)]; }
    iterator begin() const { return {this, 0}; }
    iterator end() const { return {this, size()}; }
};

// Copies share their data.
class argument
{
    public:
    argument() = default;
    explicit argument(const shape& s) : layout(s), storage(new buffer(s.bytes())) {}

    const shape& get_shape() const { return layout; }
    char* data() const { return storage->bytes; }
    float& at(std::size_t i) const { return reinterpret_cast<float*>(data())[layout.index(i)]; }

    argument reshape(const shape& s) const
    {
        argument view = *this;
        view.layout   = s;
        return view;
    }

    template <class F>
    void visit(F f) const
    {
        f(tensor_view<float>{layout, reinterpret_cast<float*>(data())});
    }

    private:
    struct buffer : counted
    {
        explicit buffer(std::size_t n) : bytes(new char[n]()) {}
        ~buffer() override { delete[] bytes; }
        char* bytes;
    };

    shape layout;
    shared<buffer> storage;
};

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
