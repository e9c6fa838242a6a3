#pragma once

#include <migraphx/shape.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

struct check_shapes
{
    const std::vector<shape>& shapes;
    const char* name;

    const check_shapes& has(std::size_t n) const
    {
        if(shapes.size() != n)
            MIGRAPHX_THROW(std::string(name) + ": Wrong number of arguments");
        return *this;
    }

    const check_shapes& same_dims() const
    {
        for(std::size_t i = 1; i < shapes.size(); i++)
            if(shapes[i].lens() != shapes[0].lens())
                MIGRAPHX_THROW(std::string(name) + ": Dimensions do not match");
        return *this;
    }

    const check_shapes& standard() const
    {
        for(std::size_t i = 0; i < shapes.size(); i++)
            if(not shapes[i].standard())
                MIGRAPHX_THROW(std::string(name) + ": Shapes are not in standard layout");
        return *this;
    }
};

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
