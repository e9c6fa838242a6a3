// A kernel's printf, which the compiler turns into one call for each of its arguments.
#pragma once

#include <cstdint>

namespace mgx {

// Each returns the message, which the next call takes. The first text is the format.
std::uint64_t begin_message();
std::uint64_t append_text(std::uint64_t message, const char* text, std::uint64_t size, std::uint64_t is_last);
std::uint64_t append_number(std::uint64_t message, std::uint64_t bits, std::uint64_t is_last);

} // namespace mgx
