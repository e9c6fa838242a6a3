#pragma once

#include <migraphx/program.hpp>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {

struct onnx_options
{
    std::size_t default_dim_value = 1;
    std::unordered_map<std::string, std::vector<std::size_t>> map_input_dims;
};

program parse_onnx(const std::string& file, const onnx_options& options = {});

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
