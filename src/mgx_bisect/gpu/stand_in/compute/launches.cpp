// HIP's modules and launches, for kernels from hipRTC and for those that are built into a library.
#include "../calls.hpp"
#include "code_object.hpp"
#include "kernel.hpp"
#include "work.hpp"

#include <hip/hip_runtime_api.h>

#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace {

using mgx::extent;

// It is retargeted at its first launch, since most are only candidates for tuning.
struct function
{
    std::string_view bitcode;
    std::string symbol;
    const char* without_bitcode; // why it may have none
    std::optional<mgx::kernel> loaded;

    const mgx::kernel& kernel()
    {
        static std::mutex lock;
        const std::lock_guard<std::mutex> held(lock);
        if(bitcode.empty())
            untestable((mgx::kernel_name(symbol) + " is only machine code, " + without_bitcode).c_str());
        if(not loaded)
            loaded = mgx::load_kernel(bitcode, symbol);
        return *loaded;
    }
};

struct module
{
    std::string bitcode;
    std::list<function> functions;
};

struct configuration
{
    dim3 groups, group;
    std::size_t shared_bytes;
    hipStream_t stream;
};

// Libraries register their kernels before this one's variables are initialised.
std::map<const void*, function>& built_in()
{
    static auto* by_host_stub = new std::map<const void*, function>;
    return *by_host_stub;
}

thread_local configuration pushed;
thread_local hipError_t last_error = hipSuccess;

std::string_view bitcode_of(const void* image)
{
    // A process may have lost the variables, and still load a library whose kernels it never runs.
    const char* arch = std::getenv("MGX_VIRTUAL_ARCH");
    const std::string_view name{arch == nullptr ? "" : arch};
    return mgx::bitcode_in(static_cast<const char*>(image), name.substr(0, name.find(':')));
}

const char* packed_arguments(void** extra)
{
    for(; extra != nullptr and *extra != HIP_LAUNCH_PARAM_END; extra += 2)
        if(*extra == HIP_LAUNCH_PARAM_BUFFER_POINTER)
            return static_cast<const char*>(extra[1]);
    return nullptr;
}

hipError_t
launch(function& called, extent grid, extent group, std::size_t shared, void** listed, void** extra)
{
    const std::uint64_t lanes = std::uint64_t{group[0]} * group[1] * group[2];
    if(lanes == 0 or lanes > 1024 or grid[0] == 0 or grid[1] == 0 or grid[2] == 0)
        return last_error = hipErrorInvalidConfiguration;
    if(mgx::is_tuning())
        return hipSuccess;
    const auto& kernel = called.kernel();
    std::vector<void*> arguments;
    if(const char* packed = listed == nullptr ? packed_arguments(extra) : nullptr)
        for(std::size_t i = 0; i < kernel.facts->argument_count; i++)
            arguments.push_back(const_cast<char*>(packed) + kernel.facts->offsets()[i]);
    mgx::run_kernel({kernel, listed == nullptr ? arguments.data() : listed, grid, group, shared});
    return hipSuccess;
}

extent in_lanes(extent groups, extent group)
{
    return {groups[0] * group[0], groups[1] * group[1], groups[2] * group[2]};
}

} // namespace

hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }
hipError_t hipPeekAtLastError() { return last_error; }

MGX_DEFINE(hipModuleLoadData, (module** made, const void* image))
{
    return *made = new module{std::string{bitcode_of(image)}}, hipSuccess;
}

MGX_DEFINE(hipModuleUnload, (module* loaded)) { return delete loaded, hipSuccess; }

MGX_DEFINE(hipModuleGetFunction, (function** found, module* loaded, const char* symbol))
{
    loaded->functions.push_back(
        {loaded->bitcode,
         symbol,
         "as MLIR's kernels and saved programs are, so it needs a real GPU. MIGRAPHX_DISABLE_MLIR=1 "
         "avoids MLIR, and --shapes-only runs no kernel"});
    return *found = &loaded->functions.back(), hipSuccess;
}

#define MGX_LAUNCH_PARAMETERS                                                                  \
    (function* called, unsigned x, unsigned y, unsigned z, unsigned group_x, unsigned group_y, \
     unsigned group_z, unsigned shared, hipStream_t, void** listed, void** extra)

MGX_DEFINE(hipModuleLaunchKernel, MGX_LAUNCH_PARAMETERS)
{
    const extent group{group_x, group_y, group_z};
    return launch(*called, in_lanes({x, y, z}, group), group, shared, listed, extra);
}

MGX_DEFINE(hipExtModuleLaunchKernel, MGX_LAUNCH_PARAMETERS)
{
    return launch(*called, {x, y, z}, {group_x, group_y, group_z}, shared, listed, extra);
}

// The same function by its C++ name, which is how MIGraphX declares it.
MGX_DEFINE(_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j,
           MGX_LAUNCH_PARAMETERS)
{
    return launch(*called, {x, y, z}, {group_x, group_y, group_z}, shared, listed, extra);
}

// What the compiler passes has a magic number, a version, and then the bundle's address.
extern "C" const void* __hipRegisterFatBinary(const void* const* wrapper) { return wrapper[1]; }

MGX_DEFINE(__hipRegisterFunction, (const void* bundle, const void* stub, const char* symbol))
{
    built_in().insert_or_assign(
        stub,
        function{bitcode_of(bundle), symbol,
                 "as it is built into a library that was not compiled for the virtual GPU. It runs "
                 "on a build, which --at makes"});
    return hipSuccess;
}

hipError_t __hipPushCallConfiguration(dim3 groups, dim3 group, std::size_t shared, hipStream_t stream)
{
    return pushed = {groups, group, shared, stream}, hipSuccess;
}

hipError_t __hipPopCallConfiguration(dim3* groups, dim3* group, std::size_t* shared, hipStream_t* stream)
{
    *groups = pushed.groups;
    *group  = pushed.group;
    *shared = pushed.shared_bytes;
    *stream = pushed.stream;
    return hipSuccess;
}

hipError_t
hipLaunchKernel(const void* stub, dim3 groups, dim3 lanes, void** listed, std::size_t shared, hipStream_t)
{
    const auto called = built_in().find(stub);
    if(called == built_in().end())
        return last_error = hipErrorInvalidDeviceFunction;
    const extent group{lanes.x, lanes.y, lanes.z};
    const extent grid = in_lanes({groups.x, groups.y, groups.z}, group);
    return launch(called->second, grid, group, shared, listed, nullptr);
}
