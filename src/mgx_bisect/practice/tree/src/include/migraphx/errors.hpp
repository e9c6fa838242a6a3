#pragma once

#include <migraphx/config.hpp>
#include <stdexcept>
#include <string>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

constexpr std::size_t max_message = 2000;

struct exception : std::runtime_error
{
    using std::runtime_error::runtime_error;
};

[[noreturn]] void
throw_error(const char* file, int line, const char* function, const std::string& message);

#define MIGRAPHX_THROW(message) migraphx::throw_error(__FILE__, __LINE__, __func__, message)

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
