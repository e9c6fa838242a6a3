#pragma once

#include <migraphx/config.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

// Stands in for std::shared_ptr, because <memory> would slow every translation unit.
struct counted
{
    virtual ~counted() = default;
    int owners         = 1;
};

template <class T>
class shared
{
    public:
    explicit shared(T* p = nullptr) : object(p) {}
    shared(const shared& other) : object(other.object)
    {
        if(object != nullptr)
            object->owners++;
    }
    shared& operator=(shared other)
    {
        T* previous  = object;
        object       = other.object;
        other.object = previous;
        return *this;
    }
    ~shared()
    {
        if(object != nullptr and --object->owners == 0)
            delete object;
    }
    T* operator->() const { return object; }

    private:
    T* object;
};

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
