#include <migraphx/gpu/context.hpp>
#include <migraphx/gpu/kernel.hpp>
#include <hip/hiprtc.h>
#include <cstdio>

extern const char _binary_kernels_index_hpp_start[], _binary_kernels_index_hpp_end[];

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {
namespace gpu {

std::string compile_kernel(const std::string& expression, const std::string& arch)
{
    const auto source = std::string(_binary_kernels_index_hpp_start, _binary_kernels_index_hpp_end) +
                        "extern \"C\" __global__ void kernel(float* values) {\n"
                        "    const float x = values[lane()];\n"
                        "    values[threadIdx.x] = " +
                        expression + ";\n}\n";
    const auto target     = "--offload-arch=" + arch;
    const char* options[] = {target.c_str(), "-Wall", "-Werror"};
    hiprtcProgram program = nullptr;
    hiprtcCreateProgram(&program, source.c_str(), "main.cpp", 0, nullptr, nullptr);
    std::size_t size = 0;
    if(hiprtcCompileProgram(program, 3, options) != HIPRTC_SUCCESS)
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

void load_kernel(const std::string& code)
{
    hipModule_t loaded     = nullptr;
    hipFunction_t function = nullptr;
    check(hipModuleLoadData(&loaded, code.data()));
    check(hipModuleGetFunction(&function, loaded, "kernel"));
    check(hipModuleUnload(loaded));
}

} // namespace gpu
} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
