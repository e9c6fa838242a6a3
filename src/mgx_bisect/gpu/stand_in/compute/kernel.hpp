// A kernel that was compiled again for the host, and how it is launched.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace mgx {

// What `retarget` learns of a kernel. It is stored in the kernel's object.
struct kernel_facts
{
    std::uint64_t shared_bytes;
    std::uint64_t has_sites; // whether its lanes ever wait for each other
    std::uint64_t argument_count;

    // Where each argument lies in a packed buffer. These follow the fields.
    const std::uint64_t* offsets() const { return &argument_count + 1; }
};

struct kernel
{
    std::string name;
    void (*run_lane)(void* const* arguments);
    const kernel_facts* facts;
};

using extent = std::array<std::uint32_t, 3>;

struct kernel_launch
{
    const kernel& code;
    void* const* arguments;
    extent grid; // in lanes, so the last group along an axis can be partial
    extent group;
    std::size_t dynamic_shared_bytes;
};

// `symbol` names the kernel in the bitcode.
kernel load_kernel(std::string_view bitcode, const std::string& symbol);

std::string kernel_name(const std::string& symbol);

void run_kernel(const kernel_launch& launch);

} // namespace mgx
