// An installed MIGraphX has only the machine code of its built-in kernels. Many programs need one of
// them, which copies between two layouts, so this takes the place of the function that launches it.
// MGX_NAMESPACE is the start of that MIGraphX's symbols, such as "_ZN8migraphx14version_2_14_0".
#include "compute/loaded.hpp"
#include "compute/work.hpp"

#include <algorithm>
#include <cstring>

namespace {

using sizes = std::vector<std::size_t>;

constexpr std::size_t elements_in_a_part = 1 << 16;

// Calls a const method of one of MIGraphX's classes.
template <class Result>
Result call(const void* object, const std::string& method)
{
    const auto symbol = std::string{MGX_NAMESPACE}.insert(3, "K") + method + "Ev";
    return mgx::real_function<Result(const void*)>(symbol)(object);
}

struct tensor
{
    explicit tensor(const void* argument)
        : data(call<char*>(argument, "8argument4data")), shape(call<const void*>(argument, "8argument9get_shape"))
    {
    }

    char* element(std::size_t index) const
    {
        std::size_t offset = 0;
        for(std::size_t axis = lens.size(); axis-- != 0; index /= lens[axis])
            offset += index % lens[axis] * strides[axis];
        return data + offset * type_size;
    }

    char* data;
    const void* shape;
    const sizes& lens     = call<const sizes&>(shape, "5shape4lens");
    const sizes& strides  = call<const sizes&>(shape, "5shape7strides");
    std::size_t type_size = call<std::size_t>(shape, "5shape9type_size");
    std::size_t elements  = call<std::size_t>(shape, "5shape8elements");
};

} // namespace

void copy(void* stream, const void* result, const void* argument)
    __asm__(MGX_NAMESPACE "3gpu6device10contiguousEP12ihipStream_tRKNS0_8argumentES7_");

void copy(void*, const void* result, const void* argument)
{
    const tensor to(result), from(argument);
    if(to.type_size != from.type_size or to.elements != from.elements)
        untestable("the virtual GPU does not cover a copy between tensors of different sizes");
    const std::size_t parts = (to.elements + elements_in_a_part - 1) / elements_in_a_part;
    mgx::run_on_device("gpu::device::contiguous", parts, [&](std::size_t part) {
        const std::size_t end = std::min(to.elements, (part + 1) * elements_in_a_part);
        for(std::size_t i = part * elements_in_a_part; i < end; i++)
            std::memmove(to.element(i), from.element(i), to.type_size);
    });
}
