// An installed MIGraphX has only the machine code of its built-in kernels. These take the place of
// the functions that launch the commonest, and each says that it did. MGX_NAMESPACE is the start of
// that MIGraphX's symbols, such as "_ZN8migraphx14version_2_14_0".
#include "compute/elements.hpp"
#include "compute/loaded.hpp"
#include "compute/work.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>

namespace {

using sizes  = std::vector<std::size_t>;
using values = std::vector<double>;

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

    // Of the element with this number. With an axis, of the start of the line along it.
    std::size_t place(std::size_t number, std::size_t along = -1) const
    {
        std::size_t offset = 0;
        for(std::size_t axis = lens.size(); axis-- != 0;)
            if(axis != along)
            {
                offset += number % lens[axis] * strides[axis];
                number /= lens[axis];
            }
        return offset;
    }

    mgx::elements numbers() const
    {
        using mgx::element;
        const std::map<std::string, element> types{
            {"double_type", element::f64}, {"float_type", element::f32}, {"half_type", element::f16},
            {"bf16_type", element::bf16},  {"int32_type", element::i32}, {"int8_type", element::i8}};
        const auto name = call<std::string>(shape, "5shape11type_stringB5cxx11");
        if(types.count(name) == 0)
            mgx::not_covered(name + " in the built-in kernels of an installed MIGraphX");
        return {types.at(name), data};
    }

    char* data;
    const void* shape;
    const sizes& lens     = call<const sizes&>(shape, "5shape4lens");
    const sizes& strides  = call<const sizes&>(shape, "5shape7strides");
    std::size_t type_size = call<std::size_t>(shape, "5shape9type_size");
    std::size_t count     = call<std::size_t>(shape, "5shape8elements");
};

// Calls `finish` with the number and the values of each line along an axis.
template <class Finish>
void each_line(const std::string& name, const tensor& from, std::size_t axis, Finish finish)
{
    record("substituted", name.c_str());
    const auto numbers = from.numbers();
    mgx::run_on_device("gpu::device::" + name, from.count / from.lens.at(axis), [&](std::size_t number) {
        values line(from.lens[axis]);
        numbers.load(from.place(number, axis), from.strides[axis], line.size(), line.data());
        finish(number, line);
    });
}

template <class Change>
void change_lines(const char* name, const tensor& to, const tensor& from, std::size_t axis, Change change)
{
    const auto numbers = to.numbers();
    each_line(name, from, axis, [&](std::size_t number, values& line) {
        change(line);
        numbers.store(to.place(number, axis), to.strides[axis], line.size(), line.data());
    });
}

template <class Less>
void find_greatest(const char* name, const tensor& to, const tensor& from, std::size_t axis, bool last, Less less)
{
    each_line(name, from, axis, [&](std::size_t number, const values& line) {
        reinterpret_cast<std::int64_t*>(to.data)[to.place(number)] =
            last ? line.rend() - 1 - std::max_element(line.rbegin(), line.rend(), less)
                 : std::max_element(line.begin(), line.end(), less) - line.begin();
    });
}

} // namespace

// `mangled` is the function's name, and `more` the mangling of the parameters after the first three.
#define MGX_SUBSTITUTE(name, mangled, more, ...)                                                     \
    void substitute_##name(void*, const void* result, const void* argument, ##__VA_ARGS__) __asm__( \
        MGX_NAMESPACE "3gpu6device" mangled "EP12ihipStream_tRKNS0_8argumentES7_" more);             \
    void substitute_##name(void*, const void* result, const void* argument, ##__VA_ARGS__)

MGX_SUBSTITUTE(copy, "10contiguous", "")
{
    constexpr std::size_t in_a_part = 1 << 16;
    const tensor to(result), from(argument);
    if(to.type_size != from.type_size or to.count != from.count)
        mgx::not_covered("a copy between tensors of different sizes");
    record("substituted", "contiguous");
    mgx::run_on_device("gpu::device::contiguous", mgx::pieces(to.count, in_a_part), [&](std::size_t part) {
        for(std::size_t i = part * in_a_part; i < std::min(to.count, (part + 1) * in_a_part); i++)
            std::memmove(to.data + to.place(i) * to.type_size, from.data + from.place(i) * to.type_size, to.type_size);
    });
}

MGX_SUBSTITUTE(argmax, "6argmax", "lb", long axis, bool last)
{
    find_greatest("argmax", tensor(result), tensor(argument), axis, last, std::less<>{});
}

MGX_SUBSTITUTE(argmin, "6argmin", "lb", long axis, bool last)
{
    find_greatest("argmin", tensor(result), tensor(argument), axis, last, std::greater<>{});
}

MGX_SUBSTITUTE(logsoftmax, "10logsoftmax", "l", long axis)
{
    change_lines("logsoftmax", tensor(result), tensor(argument), axis, [](values& line) {
        const double greatest = *std::max_element(line.begin(), line.end());
        double sum            = 0;
        for(double each : line)
            sum += std::exp(each - greatest);
        for(double& each : line)
            each -= greatest + std::log(sum);
    });
}

MGX_SUBSTITUTE(scan, "15prefix_scan_sum", "ibb", int axis, bool exclusive, bool backward)
{
    change_lines("prefix_scan_sum", tensor(result), tensor(argument), axis, [&](values& line) {
        const auto scan = [&](auto first, auto last) {
            exclusive ? std::exclusive_scan(first, last, first, 0.0) : std::partial_sum(first, last, first);
        };
        backward ? scan(line.rbegin(), line.rend()) : scan(line.begin(), line.end());
    });
}
