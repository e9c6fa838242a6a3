#include "intrinsics.hpp"

#include "../calls.hpp"
#include "elements.hpp"
#include "numbers.hpp"
#include "printing.hpp"
#include "waves.hpp"
#include "work.hpp"

#include <algorithm>
#include <optional>

namespace mgx {
namespace {

using word = std::uint64_t;

constexpr unsigned no_lane = 64;

// The lane that a data-parallel primitive (DPP) reads. A row has 16 lanes.
unsigned dpp_source(word control, unsigned lane)
{
    const unsigned row = lane & ~15U, column = lane & 15, n = control & 15;
    if(control < 0x100)
        return (lane & ~3U) | (control >> 2 * (lane & 3) & 3);
    switch(control & ~word{15})
    {
    case 0x100: return column + n < 16 ? lane + n : no_lane;
    case 0x110: return column >= n ? lane - n : no_lane;
    case 0x120: return row | ((column - n) & 15);
    case 0x150: return row | n;
    case 0x160: return row | (column ^ n);
    }
    switch(control)
    {
    case 0x130: return lane + 1;
    case 0x134: return (lane + 1) & 63;
    case 0x138: return lane > 0 ? lane - 1 : no_lane;
    case 0x13c: return (lane - 1) & 63;
    case 0x140: return lane ^ 15;
    case 0x141: return lane ^ 7;
    case 0x142: return lane >= 16 ? row - 1 : no_lane;
    case 0x143: return lane >= 32 ? 31 : no_lane;
    }
    not_covered("the DPP control " + std::to_string(control));
}

// Nothing if the lane is not to be written.
std::optional<word> dpp_read(word site, word value, word control, word rows, word banks, bool zeroes)
{
    const auto& met     = meet_wave(site, value);
    const unsigned lane = this_lane->in_wave;
    if((rows >> lane / 16 & 1) == 0 or (banks >> lane / 4 % 4 & 1) == 0)
        return std::nullopt;
    if(const unsigned source = dpp_source(control, lane); met.has(source))
        return met.values[source];
    return zeroes ? std::optional<word>{0} : std::nullopt;
}

word update_dpp(word site, word old, word value, word control, word rows, word banks, word zeroes)
{
    return dpp_read(site, value, control, rows, banks, zeroes != 0).value_or(old);
}

word move_dpp(word site, word value, word control, word rows, word banks, word zeroes)
{
    return update_dpp(site, value, value, control, rows, banks, zeroes);
}

template <class T>
T combined(word operation, T a, T b)
{
    if(operation < 2)
        return operation == 0 ? a + b : a * b;
    if(a != a or b != b)
        return a != a ? b : a;
    return operation == 2 ? std::max(a, b) : std::min(a, b);
}

// One line of assembly, such as "v_add_f32 v0 v0 v0 row_shr:1". It takes indices into
// `dpp_operations` and `dpp_types`.
word combine_dpp(word site, word own, word operation, word type, word control, word rows, word banks)
{
    const auto other = dpp_read(site, own, control, rows, banks, false);
    if(not other)
        return own;
    const auto single = [](word bits) { return same_bits<float>(std::uint32_t(bits)); };
    switch(type)
    {
    case 0: return fp16.encode(combined<double>(operation, fp16.decode(*other), fp16.decode(own)));
    case 1: return same_bits<std::uint32_t>(combined(operation, single(*other), single(own)));
    case 2: return same_bits<word>(combined(operation, same_bits<double>(*other), same_bits<double>(own)));
    case 3: return combined<std::int64_t>(operation, std::int32_t(*other), std::int32_t(own));
    default: return combined<std::uint32_t>(operation, *other, own);
    }
}

// A lane that is not there gives zero.
word read_from(word site, word value, unsigned source)
{
    const auto& met = meet_wave(site, value);
    return met.has(source) ? met.values[source] : 0;
}

word swizzle(word site, word value, word pattern)
{
    const unsigned lane = this_lane->in_wave;
    if(pattern >> 8 == 0x80)
        return read_from(site, value, dpp_source(pattern & 0xff, lane));
    if(pattern >> 15 != 0)
        not_covered("the swizzle " + std::to_string(pattern));
    const unsigned source = (((lane & pattern) | pattern >> 5) ^ pattern >> 10) & 31;
    return read_from(site, value, (lane & 32) | source);
}

word permute(word site, word address, word value)
{
    return read_from(site, value, address / 4 % this_lane->group->wave_size);
}

word read_lane(word site, word value, word source)
{
    return meet_wave(site, value).values[source % this_lane->group->wave_size];
}

word read_first_lane(word site, word value)
{
    const auto& met = meet_wave(site, value);
    return met.values[__builtin_ctzll(met.present)];
}

word ballot(word site, word vote)
{
    const auto& met = meet_wave(site, vote);
    word votes      = 0;
    for(unsigned lane = 0; lane < 64; lane++)
        votes |= word{met.has(lane) and met.values[lane] != 0} << lane;
    return votes;
}

void join(word site) { meet_wave(site, 0); }

template <int Half>
word count_lanes_below(word mask, word start)
{
    const word below = (word{1} << this_lane->in_wave) - 1;
    return start + __builtin_popcount(std::uint32_t(below >> 32 * Half) & mask);
}

template <int Axis>
word lane_id()
{
    return this_lane->id[Axis];
}

template <int Axis>
word group_id()
{
    return this_lane->group->id[Axis];
}

template <int ExponentBits>
const small_float& eight_bits()
{
    static const bool is_fnuz = std::string_view{property("MGX_VIRTUAL_ARCH")}.substr(0, 5) == "gfx94";
    return ExponentBits == 4 ? (is_fnuz ? e4m3fnuz : e4m3fn) : (is_fnuz ? e5m2fnuz : e5m2);
}

template <int ExponentBits>
word pack_eight_bits(double low, double high, word old, word is_upper)
{
    const auto& type = eight_bits<ExponentBits>();
    const word pair  = type.encode(low) | type.encode(high) << 8;
    return is_upper != 0 ? (old & 0xffff) | pair << 16 : (old & 0xffff0000) | pair;
}

template <int ExponentBits>
double unpack_eight_bits(word packed, word byte)
{
    return eight_bits<ExponentBits>().decode(packed >> 8 * byte & 0xff);
}

double median(double a, double b, double c)
{
    if(std::isnan(a) or std::isnan(b) or std::isnan(c))
        return std::fmin(std::fmin(a, b), c);
    return std::max(std::min(a, b), std::min(std::max(a, b), c));
}

double mantissa(double x)
{
    int exponent = 0;
    return std::frexp(x, &exponent);
}

word exponent(double x) { return std::isfinite(x) and x != 0 ? std::ilogb(x) + 1 : 0; }

// The bits of 2/pi after the point.
constexpr word two_over_pi[] = {
    0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
    0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484,
    0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f,
    0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d, 0x7527bac7ebe5f17b,
    0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab,
};

// One piece of 53 bits of 2/pi, for reducing a large angle. The pieces start at the first bit
// that matters for the angle's exponent.
double piece_of_two_over_pi(double angle, word piece)
{
    const int stored_exponent = same_bits<word>(angle) >> 52 & 0x7ff;
    const int first           = int(piece & 31) * 53 + std::max(0, stored_exponent - 1077);
    word bits                 = 0;
    for(unsigned at = first; at < first + 53; at++)
        bits = bits << 1 | (at < 8 * sizeof two_over_pi and (two_over_pi[at / 64] >> (63 - at % 64) & 1) != 0);
    return std::ldexp(double(bits), -53 - first + (stored_exponent >= 1968 ? 128 : 0));
}

void fail_assertion(const char* expression, const char* file, word line)
{
    const auto place = std::string{file} + ":" + std::to_string(line);
    device_fault((place + ": the assertion `" + expression + "' failed").c_str());
}

void nothing() {}

template <class Function>
intrinsic entry(const char* name, intrinsic::kind behaviour, Function function)
{
    return {name, behaviour, reinterpret_cast<void*>(+function)};
}

// A float of 16 bits is passed in the low half of a float's register.
float in_register(std::uint32_t bits) { return same_bits<float>(bits); }

// These two keep the sign of a NaN. To add to one half, MIGraphX also adds zero to its neighbour,
// which may be the poison after a buffer.
float to_half(double x) { return in_register(fp16.encode(x) | (std::signbit(x) ? fp16.sign_bit() : 0)); }

float from_half(float held)
{
    const auto bits = same_bits<std::uint32_t>(held) & 0xffff;
    return std::copysign(fp16.decode(bits), (bits & fp16.sign_bit()) != 0 ? -1.0F : 1.0F);
}

} // namespace

const std::vector<intrinsic>& intrinsics()
{
    constexpr auto pure = intrinsic::pure, effect = intrinsic::effect, site = intrinsic::site;
    static const std::vector<intrinsic> all{
        entry("workitem.id.x", pure, lane_id<0>),
        entry("workitem.id.y", pure, lane_id<1>),
        entry("workitem.id.z", pure, lane_id<2>),
        entry("workgroup.id.x", pure, group_id<0>),
        entry("workgroup.id.y", pure, group_id<1>),
        entry("workgroup.id.z", pure, group_id<2>),
        entry("mbcnt.lo", pure, count_lanes_below<0>),
        entry("mbcnt.hi", pure, count_lanes_below<1>),
        entry("wavefrontsize", pure, []() -> word { return this_lane->group->wave_size; }),
        entry("dispatch.ptr", pure, [] { return &this_lane->group->dispatch; }),
        entry("implicitarg.ptr", pure, [] { return &this_lane->group->implicit; }),
        // Kernels ask these only to choose an atomic instruction, and here one serves all memory.
        entry("is.shared", pure, [] { return word{0}; }),
        entry("is.private", pure, [] { return word{0}; }),

        entry("rcp", pure, [](double x) { return 1 / x; }),
        entry("rsq", pure, [](double x) { return 1 / std::sqrt(x); }),
        entry("sqrt", pure, [](double x) { return std::sqrt(x); }),
        entry("exp2", pure, [](double x) { return std::exp2(x); }),
        entry("log", pure, [](double x) { return std::log2(x); }),
        entry("sin", pure, [](double turns) { return std::sin(2 * M_PI * turns); }),
        entry("cos", pure, [](double turns) { return std::cos(2 * M_PI * turns); }),
        entry("fract", pure, [](double x) { return x - std::floor(x); }),
        entry("frexp.mant", pure, mantissa),
        entry("frexp.exp", pure, exponent),
        entry("trig.preop", pure, piece_of_two_over_pi),
        entry("fmed3", pure, median),
        entry("cvt.pk.fp8", pure, pack_eight_bits<4>),
        entry("cvt.pk.bf8", pure, pack_eight_bits<5>),
        entry("cvt.f32.fp8", pure, unpack_eight_bits<4>),
        entry("cvt.f32.bf8", pure, unpack_eight_bits<5>),

        entry("s.barrier", site, meet_group),
        entry("wave.barrier", site, join),
        entry("endpgm", site, end_lane),
        entry("update.dpp", site, update_dpp),
        entry("mov.dpp", site, move_dpp),
        entry("ds.swizzle", site, swizzle),
        entry("ds.bpermute", site, permute),
        entry("readlane", site, read_lane),
        entry("readfirstlane", site, read_first_lane),
        entry("ballot", site, ballot),

        entry("s.sleep", effect, nothing),
        entry("s.setprio", effect, nothing),
        entry("s.waitcnt", effect, nothing),
        entry("sched.barrier", effect, nothing),
        entry("sched.group.barrier", effect, nothing),
        entry("llvm.trap", effect, [] { device_fault("a trap was reached"); }),
        entry("__assert_fail", effect, fail_assertion),
        entry("__ockl_printf_begin", effect, begin_message),
        entry("__ockl_printf_append_string_n", effect, append_text),
        // The compiler passes one number at a time, in the first of seven places.
        entry("__ockl_printf_append_args", effect, [](word message, word, word bits, word, word, word, word, word, word, word is_last) {
            return append_number(message, bits, is_last);
        }),

        // These have no name in LLVM.
        entry("dpp.combine", site, combine_dpp),
        entry("pause", site, pause_wave),
        entry("shared.memory", pure, [] { return this_lane->group->shared_memory; }),
        entry("uncovered", effect, [](const char* why) { untestable(why); }),
    };
    return all;
}

const std::vector<intrinsic>& conversions()
{
    constexpr auto pure = intrinsic::pure;
    static const std::vector<intrinsic> all{
        entry("__truncsfhf2", pure, [](float x) { return to_half(x); }),
        entry("__truncdfhf2", pure, to_half),
        entry("__truncsfbf2", pure, [](float x) { return in_register(bf16.encode(x)); }),
        entry("__truncdfbf2", pure, [](double x) { return in_register(bf16.encode(x)); }),
        entry("__extendhfsf2", pure, from_half),
    };
    return all;
}

} // namespace mgx
