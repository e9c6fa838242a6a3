// Moves the libraries' elements between device memory and the float or double that they are
// computed in. Places count elements, not bytes.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

namespace mgx {

// Of 64 bits, so that a structure of these and of lengths has no padding.
enum class element : std::int64_t
{
    f64,
    f32,
    f16,
    bf16,
    e4m3fn,
    e5m2,
    e4m3fnuz,
    e5m2fnuz,
    i8,
    i32
};

inline bool is_fp8(element type) { return type >= element::e4m3fn and type <= element::e5m2fnuz; }
inline bool is_16_bit(element type) { return type == element::f16 or type == element::bf16; }
inline bool is_integer(element type) { return type == element::i8 or type == element::i32; }

// A double holds any sum of products of 8-bit integers exactly.
inline bool needs_double(element type) { return type == element::f64 or is_integer(type); }

std::string name_of(element type);

// Ends the run as untestable.
[[noreturn]] void not_covered(const std::string& what);

// A place in the padding around a tensor, which reads as 0.
inline constexpr std::int64_t in_padding = std::numeric_limits<std::int64_t>::min();

// Reaches the places `start + i * step`, or `start + places[i]`. T is float or double.
struct elements
{
    element type;
    const void* data;

    template <class T>
    void load(std::int64_t start, std::int64_t step, int count, T* values) const;
    template <class T>
    void gather(std::int64_t start, const std::int64_t* places, int count, T* values) const;

    // As in the libraries, fp8 saturates and integers wrap.
    template <class T>
    void store(std::int64_t start, std::int64_t step, int count, const T* values) const;
    template <class T>
    void scatter(std::int64_t start, const std::int64_t* places, int count, const T* values) const;
};

// One of the factors alpha and beta, which are in the host's memory.
double scalar(element type, const void* data);

inline std::int64_t pieces(std::int64_t length, std::int64_t each) { return (length + each - 1) / each; }

// The length of the piece that begins at `start`.
inline int piece(std::int64_t length, std::int64_t start, std::int64_t each)
{
    return length - start < each ? length - start : each;
}

} // namespace mgx
