// Compiles a device's kernel for the host.
#pragma once

#include <string>
#include <string_view>

namespace mgx {

// The object defines these two, as the fields of `kernel` have them.
inline constexpr char entry_symbol[] = "mgx_run_lane", facts_symbol[] = "mgx_kernel_facts";

// Gives an object file. The same kernel is compiled once, whatever else its bitcode holds.
std::string retarget(std::string_view bitcode, const std::string& symbol);

} // namespace mgx
