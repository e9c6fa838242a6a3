// Finds the bitcode that a compiler has put beside the machine code of kernels.
#pragma once

#include <cstdint>
#include <cstring>
#include <elf.h>
#include <string_view>

namespace mgx {

template <class T>
T read_at(const char* bytes)
{
    T value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
}

inline bool starts_with(const char* bytes, std::string_view start)
{
    return std::strncmp(bytes, start.data(), start.size()) == 0;
}

inline std::string_view bitcode_in_elf(const char* file)
{
    const auto header  = read_at<Elf64_Ehdr>(file);
    const auto section = [&](std::size_t index) {
        return read_at<Elf64_Shdr>(file + header.e_shoff + index * header.e_shentsize);
    };
    for(std::size_t i = 0; i < header.e_shnum; i++)
        if(file + section(header.e_shstrndx).sh_offset + section(i).sh_name ==
           std::string_view{".llvmbc"})
            return {file + section(i).sh_offset, section(i).sh_size};
    return {};
}

// Takes a code object, or a bundle with one for each architecture. Empty if there is no bitcode.
inline std::string_view bitcode_in(const char* image, std::string_view arch)
{
    constexpr std::string_view bundle = "__CLANG_OFFLOAD_BUNDLE__";
    if(starts_with(image, ELFMAG))
        return bitcode_in_elf(image);
    if(not starts_with(image, bundle))
        return {};
    const char* entry = image + bundle.size() + 8;
    for(auto count = read_at<std::uint64_t>(image + bundle.size()); count != 0; count--)
    {
        // An entry has an offset, a size, and the length of the target's name that follows.
        const std::string_view target{entry + 24, read_at<std::uint64_t>(entry + 16)};
        if(target.find(arch) != std::string_view::npos)
            return bitcode_in_elf(image + read_at<std::uint64_t>(entry));
        entry += 24 + target.size();
    }
    return {};
}

} // namespace mgx
