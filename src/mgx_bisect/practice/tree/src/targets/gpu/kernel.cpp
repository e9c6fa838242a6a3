#include <migraphx/gpu/context.hpp>
#include <migraphx/gpu/kernel.hpp>
#include <hip/hiprtc.h>
#include <cstdio>
#include <map>

extern const char _binary_kernels_index_hpp_start[], _binary_kernels_index_hpp_end[];
extern const char _binary_kernels_ops_hpp_start[], _binary_kernels_ops_hpp_end[];
extern const char _binary_kernels_reduce_hpp_start[], _binary_kernels_reduce_hpp_end[];

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {
namespace gpu {

std::string pointwise_body(const std::string& expression)
{
    return "const auto i = global_index();\n"
           "if(i >= count) return;\n"
           "[[maybe_unused]] const float x = xs[i], y = ys[i];\n"
           "output[i] = " +
           expression + ";\n";
}

std::string reduce_body()
{
    return "float sum = 0;\n"
           "for(unsigned i = threadIdx.x; i < count; i += blockDim.x)\n"
           "    sum += xs[blockIdx.x * count + i];\n"
           "sum = block_sum(sum);\n"
           "if(threadIdx.x == 0) output[blockIdx.x] = sum;\n";
}

std::string compile_kernel(const std::string& name, const std::string& body, const std::string& arch)
{
    const std::string index(_binary_kernels_index_hpp_start, _binary_kernels_index_hpp_end);
    const std::string ops(_binary_kernels_ops_hpp_start, _binary_kernels_ops_hpp_end);
    const std::string reduce(_binary_kernels_reduce_hpp_start, _binary_kernels_reduce_hpp_end);
    const char* headers[] = {index.c_str(), ops.c_str(), reduce.c_str()};
    const char* names[]   = {"index.hpp", "ops.hpp", "reduce.hpp"};
    const auto source =
        "#include \"ops.hpp\"\n#include \"reduce.hpp\"\nextern \"C\" __global__ void " + name +
        "(const float* xs, const float* ys, float* output, size_t count) {\n" + body + "}\n";
    const auto target     = "--offload-arch=" + arch;
    const char* options[] = {target.c_str(), "-Wall", "-Werror", "-fno-gpu-rdc"};
    hiprtcProgram program = nullptr;
    hiprtcCreateProgram(&program, source.c_str(), "main.cpp", 3, headers, names);
    std::size_t size = 0;
    if(hiprtcCompileProgram(program, 4, options) != HIPRTC_SUCCESS)
    {
        hiprtcGetProgramLogSize(program, &size);
        std::string log(size, ' ');
        hiprtcGetProgramLog(program, log.data());
        std::fputs(log.c_str(), stderr);
        MIGRAPHX_THROW("hiprtc: Compilation failed");
    }
    hiprtcGetCodeSize(program, &size);
    std::string code(size, ' ');
    hiprtcGetCode(program, code.data());
    hiprtcDestroyProgram(&program);
    return code;
}

// Their modules stay loaded until the process ends.
static std::map<std::string, hipFunction_t> functions;

void load_kernel(const std::string& name, const std::string& code)
{
    hipModule_t loaded = nullptr;
    check(hipModuleLoadData(&loaded, code.data()));
    check(hipModuleGetFunction(&functions[name], loaded, name.c_str()));
}

void launch_kernel(const std::string& name, unsigned blocks, unsigned block, kernel_arguments arguments)
{
    std::size_t size = sizeof arguments;
    void* extra[]    = {HIP_LAUNCH_PARAM_BUFFER_POINTER,
                        &arguments,
                        HIP_LAUNCH_PARAM_BUFFER_SIZE,
                        &size,
                        HIP_LAUNCH_PARAM_END};
    check(hipModuleLaunchKernel(
        functions.at(name), blocks, 1, 1, block, 1, 1, 0, nullptr, nullptr, extra));
}

} // namespace gpu
} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
