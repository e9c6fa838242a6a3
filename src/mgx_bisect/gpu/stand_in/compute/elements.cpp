#include "elements.hpp"

#include "../report.hpp"
#include "numbers.hpp"

#include <cstring>
#include <type_traits>

namespace mgx {
namespace {

template <const small_float& Format>
const float* decoded()
{
    static const float* const table = [] {
        auto* values = new float[2 * Format.sign_bit()];
        for(std::uint32_t bits = 0; bits < 2 * Format.sign_bit(); bits++)
            values[bits] = Format.decode(bits);
        return values;
    }();
    return table;
}

// Calls `use` with a function from a place to its value.
template <class Use>
void with_reader(const elements& from, Use use)
{
    const auto plain = [&](auto stored) {
        use([data = static_cast<const decltype(stored)*>(from.data)](auto at) { return data[at]; });
    };
    const auto looked_up = [&](auto stored, const float* table) {
        const auto* data = static_cast<const decltype(stored)*>(from.data);
        use([=](auto at) { return table[data[at]]; });
    };
    switch(from.type)
    {
    case element::f64: return plain(double{});
    case element::f32: return plain(float{});
    case element::f16: return looked_up(std::uint16_t{}, decoded<fp16>());
    case element::bf16: return looked_up(std::uint16_t{}, decoded<bf16>());
    case element::e4m3fn: return looked_up(std::uint8_t{}, decoded<e4m3fn>());
    case element::e5m2: return looked_up(std::uint8_t{}, decoded<e5m2>());
    case element::e4m3fnuz: return looked_up(std::uint8_t{}, decoded<e4m3fnuz>());
    case element::e5m2fnuz: return looked_up(std::uint8_t{}, decoded<e5m2fnuz>());
    case element::i8: return plain(std::int8_t{});
    case element::i32: return plain(std::int32_t{});
    }
}

// Calls `use` with a function that puts a value in a place.
template <class Use>
void with_writer(const elements& to, Use use)
{
    const auto converted = [&](auto convert) {
        auto* data = static_cast<decltype(convert(0.0))*>(const_cast<void*>(to.data));
        use([=](auto at, auto value) { data[at] = convert(value); });
    };
    const auto saturated = [&](const small_float& format) {
        converted([&](double value) { return std::uint8_t(format.encode(value, true)); });
    };
    switch(to.type)
    {
    case element::f64: return converted([](auto value) { return double(value); });
    case element::f32: return converted([](auto value) { return float(value); });
    case element::f16: return converted([](auto value) { return std::uint16_t(fp16.encode(value)); });
    case element::bf16: return converted([](auto value) { return std::uint16_t(bf16.encode(value)); });
    case element::e4m3fn: return saturated(e4m3fn);
    case element::e5m2: return saturated(e5m2);
    case element::e4m3fnuz: return saturated(e4m3fnuz);
    case element::e5m2fnuz: return saturated(e5m2fnuz);
    case element::i8: return converted([](auto value) { return std::uint8_t(std::int64_t(value)); });
    case element::i32: return converted([](auto value) { return std::uint32_t(std::int64_t(value)); });
    }
}

} // namespace

std::string name_of(element type)
{
    const char* names[] = {
        "fp64", "fp32", "fp16", "bf16", "e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "int8", "int32"};
    return names[static_cast<int>(type)];
}

void not_covered(const std::string& what)
{
    untestable(("the virtual GPU does not cover " + what).c_str());
}

template <class T>
void elements::load(std::int64_t start, std::int64_t step, int count, T* values) const
{
    if(step == 1 and type == (std::is_same_v<T, float> ? element::f32 : element::f64))
        return void(std::memcpy(values, static_cast<const T*>(data) + start, count * sizeof(T)));
    with_reader(*this, [=](auto read) {
        for(int i = 0; i < count; i++)
            values[i] = read(start + i * step);
    });
}

template <class T>
void elements::gather(std::int64_t start, const std::int64_t* places, int count, T* values) const
{
    with_reader(*this, [=](auto read) {
        for(int i = 0; i < count; i++)
            values[i] = places[i] == in_padding ? 0 : read(start + places[i]);
    });
}

template <class T>
void elements::store(std::int64_t start, std::int64_t step, int count, const T* values) const
{
    with_writer(*this, [=](auto write) {
        for(int i = 0; i < count; i++)
            write(start + i * step, values[i]);
    });
}

template <class T>
void elements::scatter(std::int64_t start, const std::int64_t* places, int count, const T* values) const
{
    with_writer(*this, [=](auto write) {
        for(int i = 0; i < count; i++)
            write(start + places[i], values[i]);
    });
}

#define MGX_COMPUTES_IN(T)                                                            \
    template void elements::load(std::int64_t, std::int64_t, int, T*) const;          \
    template void elements::gather(std::int64_t, const std::int64_t*, int, T*) const; \
    template void elements::store(std::int64_t, std::int64_t, int, const T*) const;   \
    template void elements::scatter(std::int64_t, const std::int64_t*, int, const T*) const;

MGX_COMPUTES_IN(float)
MGX_COMPUTES_IN(double)

double scalar(element type, const void* data)
{
    double value = 0;
    elements{type, data}.load(0, 1, 1, &value);
    return value;
}

} // namespace mgx
