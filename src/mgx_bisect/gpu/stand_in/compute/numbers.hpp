// Floats of 16 bits and fewer, which not every C++ compiler has.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

namespace mgx {

template <class To, class From>
To same_bits(From from)
{
    static_assert(sizeof(To) == sizeof(From));
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

struct small_float
{
    enum kind
    {
        ieee, // the largest exponent is for infinity and NaN
        fn,   // no infinity, and only the largest magnitude is NaN
        fnuz  // no infinity, and NaN has the place of minus zero
    };

    int exponent_bits;
    int mantissa_bits;
    kind specials;

    constexpr std::uint32_t sign_bit() const { return 1U << (exponent_bits + mantissa_bits); }
    constexpr int bias() const { return (1 << (exponent_bits - 1)) - (specials == fnuz ? 0 : 1); }
    constexpr std::uint32_t nan() const { return specials == fnuz ? sign_bit() : sign_bit() - 1; }

    // The bits of the largest finite number.
    constexpr std::uint32_t largest() const
    {
        return sign_bit() - 1 - (specials == ieee ? 1U << mantissa_bits : specials == fn ? 1 : 0);
    }

    float decode(std::uint32_t bits) const
    {
        const std::uint32_t magnitude = bits & (sign_bit() - 1);
        const float sign              = (bits & sign_bit()) != 0 ? -1 : 1;
        if(specials == ieee and magnitude == largest() + 1)
            return sign * INFINITY;
        if(magnitude > largest() or (specials == fnuz and bits == nan()))
            return NAN;
        const int exponent = magnitude >> mantissa_bits;
        const int mantissa = magnitude & ((1 << mantissa_bits) - 1);
        if(exponent == 0)
            return sign * std::ldexp(float(mantissa), 1 - bias() - mantissa_bits);
        return sign * std::ldexp(float(mantissa | 1 << mantissa_bits), exponent - bias() - mantissa_bits);
    }

    // Rounds to nearest, with ties to even. Unless it saturates, what is too large becomes infinity,
    // or NaN where there is none.
    std::uint32_t encode(double value, bool saturate = false) const
    {
        if(std::isnan(value))
            return nan();
        const std::uint64_t bits = same_bits<std::uint64_t>(std::fabs(value));
        const int own_exponent   = int(bits >> 52) - 1023;
        const int exponent       = own_exponent < 1 - bias() ? 1 - bias() : own_exponent;
        const int dropped        = 52 - mantissa_bits + exponent - own_exponent;
        std::uint64_t magnitude  = 0;
        if(dropped < 55)
        {
            const std::uint64_t whole = (bits & ((1ULL << 52) - 1)) | 1ULL << 52;
            const std::uint64_t odd   = whole >> dropped & 1;
            // The leading bit, and any carry, add to the exponent.
            magnitude = ((whole + (1ULL << (dropped - 1)) - 1 + odd) >> dropped) +
                        (std::uint64_t(exponent + bias() - 1) << mantissa_bits);
        }
        if(magnitude > largest() and not saturate and specials != ieee)
            return nan();
        if(magnitude > largest())
            magnitude = largest() + (saturate ? 0 : 1);
        const bool has_sign = std::signbit(value) and (magnitude != 0 or specials != fnuz);
        return magnitude | (has_sign ? sign_bit() : 0);
    }
};

inline constexpr small_float fp16{5, 10, small_float::ieee};
inline constexpr small_float bf16{8, 7, small_float::ieee};
inline constexpr small_float e4m3fn{4, 3, small_float::fn};
inline constexpr small_float e5m2{5, 2, small_float::ieee};
inline constexpr small_float e4m3fnuz{4, 3, small_float::fnuz};
inline constexpr small_float e5m2fnuz{5, 2, small_float::fnuz};

} // namespace mgx
