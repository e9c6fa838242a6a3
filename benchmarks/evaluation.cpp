// Times one evaluation of a model, for computed_models.py: MODEL TARGET PRECISION [INPUT SIZE...]...
#include <migraphx/generate.hpp>
#include <migraphx/instruction.hpp>
#include <migraphx/onnx.hpp>
#include <migraphx/program.hpp>
#include <migraphx/quantization.hpp>
#include <migraphx/register_target.hpp>

#include <algorithm>
#include <cctype>
#include <chrono>
#include <fstream>
#include <iostream>
#include <set>
#include <string>

static double peak_megabytes()
{
    std::ifstream status("/proc/self/status");
    double kilobytes = 0;
    for(std::string word; status >> word;)
        if(word == "VmHWM:")
            status >> kilobytes;
    return kilobytes * 1024 / 1e6;
}

// Weights, scratch memory, inputs and outputs.
static double buffer_megabytes(const migraphx::program& p)
{
    const std::set<std::string> buffers = {
        "hip::hip_copy_literal", "hip::hip_allocate_memory", "hip::allocate", "@param"};
    double bytes = 0;
    for(const auto* each : p.get_modules())
        for(const auto& instruction : *each)
            bytes += buffers.count(instruction.name()) * instruction.get_shape().bytes();
    return bytes / 1e6;
}

static double seconds_to_evaluate(const migraphx::program& p, const migraphx::parameter_map& inputs)
{
    const auto began = std::chrono::steady_clock::now();
    p.eval(inputs);
    p.finish();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

int main(int argc, const char* argv[])
{
    const std::string target = argv[2], precision = argv[3];
    migraphx::onnx_options onnx;
    std::string input;
    for(int i = 4; i < argc; i++)
        if(std::isdigit(argv[i][0]))
            onnx.map_input_dims[input].push_back(std::stoul(argv[i]));
        else
            input = argv[i];
    auto p = migraphx::parse_onnx(argv[1], onnx);
    if(precision == "fp16")
        migraphx::quantize_fp16(p);
    migraphx::compile_options options;
    options.offload_copy = true;
    p.compile(migraphx::make_target(target), options);

    migraphx::parameter_map inputs;
    for(const auto& [name, s] : p.get_parameter_shapes())
        inputs[name] = s.type() == migraphx::shape::float_type ? migraphx::generate_argument(s)
                                                               : migraphx::fill_argument(s, 1);
    const auto compiling = peak_megabytes();
    std::ofstream("/proc/self/clear_refs") << "5"; // the peak starts again
    std::cout << "first = " << seconds_to_evaluate(p, inputs) << '\n';
    if(target == "gpu")
        std::cout << "second = " << seconds_to_evaluate(p, inputs) << '\n';
    std::cout << "running = " << peak_megabytes() << '\n'
              << "peak = " << std::max(compiling, peak_megabytes()) << '\n'
              << "buffers = " << buffer_megabytes(p) << std::endl;
}
