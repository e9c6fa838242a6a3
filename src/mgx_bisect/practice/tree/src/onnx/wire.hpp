#pragma once

#include <migraphx/errors.hpp>
#include <cstdint>
#include <string_view>
#include <vector>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

// Protobuf's wire format, read in place. Fields are asked for by number.
struct message
{
    std::string_view bytes;

    std::string text() const { return std::string(bytes); }

    std::vector<message> all(int field) const
    {
        std::vector<message> found;
        for(auto rest = bytes; not rest.empty();)
        {
            auto tag     = take_varint(rest);
            auto payload = take_payload(rest, tag & 7);
            if(tag >> 3 == static_cast<std::uint64_t>(field))
                found.push_back({payload});
        }
        return found;
    }

    message operator[](int field) const
    {
        auto found = all(field);
        return found.empty() ? message{} : found.back();
    }

    // Packed and unpacked lists read alike, since both are runs of varints.
    std::vector<std::int64_t> ints(int field) const
    {
        std::vector<std::int64_t> numbers;
        for(auto run : all(field))
            while(not run.bytes.empty())
                numbers.push_back(take_varint(run.bytes));
        return numbers;
    }

    static std::string_view take(std::string_view& rest, std::size_t n)
    {
        if(n > rest.size())
            MIGRAPHX_THROW("Failed reading onnx file: it ends early");
        auto head = rest.substr(0, n);
        rest.remove_prefix(n);
        return head;
    }

    static std::uint64_t take_varint(std::string_view& rest)
    {
        std::uint64_t value = 0;
        for(int shift = 0; shift < 64; shift += 7)
        {
            std::uint64_t byte = static_cast<unsigned char>(take(rest, 1)[0]);
            value |= (byte & 127) << shift;
            if(byte < 128)
                return value;
        }
        MIGRAPHX_THROW("Failed reading onnx file: a number is too long");
    }

    static std::string_view take_payload(std::string_view& rest, int wire_type)
    {
        auto start = rest;
        switch(wire_type)
        {
        case 0: take_varint(rest); return start.substr(0, start.size() - rest.size());
        case 1: return take(rest, 8);
        case 2: return take(rest, take_varint(rest));
        case 5: return take(rest, 4);
        default: MIGRAPHX_THROW("Failed reading onnx file: unknown wire type");
        }
    }
};

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
