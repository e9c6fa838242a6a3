// HIP for a GPU that is not there. A launch does nothing, unless compute/ is loaded in front of it.
#include "calls.hpp"
#include "memory.hpp"

#include <hip/hip_runtime_api.h>

#include <cstring>

namespace {

using mgx::memory;

bool overruns(const void* pointer, std::size_t size)
{
    return memory().holds(pointer) and memory().left(pointer) < size;
}

hipError_t copy(void* to, const void* from, std::size_t size)
{
    if(overruns(to, size) or overruns(from, size))
        return hipErrorInvalidValue;
    if(mgx::launched and memory().holds(from) and not memory().holds(to))
        mgx::read_results();
    if(size != 0)
        std::memmove(to, from, size);
    return hipSuccess;
}

std::size_t memory_bytes() { return mgx::number("MGX_VIRTUAL_MEMORY_GIB") << 30; }

} // namespace

hipError_t hipGetDeviceCount(int* count) { return *count = 1, hipSuccess; }
hipError_t hipGetDevice(int* device) { return *device = 0, hipSuccess; }
hipError_t hipSetDevice(int device) { return device == 0 ? hipSuccess : hipErrorInvalidDevice; }

// The headers give this function the name that goes with their layout of the properties.
hipError_t hipGetDeviceProperties(hipDeviceProp_t* device, int index)
{
    if(index != 0)
        return hipErrorInvalidDevice;
    *device = {};
    std::snprintf(device->name, sizeof device->name, "%s", mgx::property("MGX_VIRTUAL_PRODUCT"));
    std::snprintf(
        device->gcnArchName, sizeof device->gcnArchName, "%s", mgx::property("MGX_VIRTUAL_ARCH"));
    device->totalGlobalMem              = memory_bytes();
    device->multiProcessorCount         = mgx::number("MGX_VIRTUAL_MULTIPROCESSORS");
    device->warpSize                    = mgx::number("MGX_VIRTUAL_WAVEFRONT");
    device->sharedMemPerBlock           = mgx::number("MGX_VIRTUAL_LDS_KIB") << 10;
    device->maxThreadsPerMultiProcessor = 2048;
    device->maxThreadsPerBlock          = 1024;
    for(int axis = 0; axis < 3; axis++)
    {
        device->maxThreadsDim[axis] = device->maxThreadsPerBlock;
        device->maxGridSize[axis]   = 0x7fffffff;
    }
    return hipSuccess;
}

hipError_t hipMemGetInfo(std::size_t* free, std::size_t* total)
{
    return *free = *total = memory_bytes(), hipSuccess;
}

hipError_t hipMalloc(void** pointer, std::size_t size)
{
    *pointer = size == 0 ? nullptr : memory().allocate(size, mgx::values_are("computed"));
    return size == 0 or *pointer != nullptr ? hipSuccess : hipErrorOutOfMemory;
}

hipError_t hipHostMalloc(void** pointer, std::size_t size, unsigned)
{
    mgx::host_memory_mapped = true;
    *pointer                = std::calloc(size, 1);
    return size == 0 or *pointer != nullptr ? hipSuccess : hipErrorOutOfMemory;
}

hipError_t hipHostFree(void* pointer) { return std::free(pointer), hipSuccess; }

// As in HIP, this also takes what hipHostMalloc gave.
hipError_t hipFree(void* pointer)
{
    return memory().release(pointer) ? hipSuccess : hipHostFree(pointer);
}

hipError_t hipHostGetDevicePointer(void** device, void* host, unsigned)
{
    mgx::host_memory_mapped = true;
    return *device = host, hipSuccess;
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* pointer)
{
    *attributes      = {};
    attributes->type = memory().holds(pointer) ? hipMemoryTypeDevice : hipMemoryTypeHost;
    return hipSuccess;
}

hipError_t hipMemcpy(void* to, const void* from, std::size_t size, hipMemcpyKind)
{
    return copy(to, from, size);
}

hipError_t hipMemcpyAsync(void* to, const void* from, std::size_t size, hipMemcpyKind, hipStream_t)
{
    return copy(to, from, size);
}

hipError_t hipMemset(void* to, int value, std::size_t size)
{
    if(overruns(to, size))
        return hipErrorInvalidValue;
    return size == 0 ? hipSuccess : (std::memset(to, value, size), hipSuccess);
}

hipError_t hipMemsetAsync(void* to, int value, std::size_t size, hipStream_t)
{
    return hipMemset(to, value, size);
}

// Every kernel takes the same time, so that tuning makes the same choice in every run.
hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t, hipEvent_t)
{
    return *milliseconds = 1, hipSuccess;
}

MGX_CREATES(hipEventCreate)
MGX_CREATES(hipEventCreateWithFlags)
MGX_CREATES(hipModuleGetFunction)
MGX_CREATES(hipModuleLoadData)
MGX_CREATES(hipStreamCreate)
MGX_CREATES(hipStreamCreateWithFlags)

MGX_SUCCEEDS(hipDeviceSynchronize)
MGX_SUCCEEDS(hipEventDestroy)
MGX_SUCCEEDS(hipEventQuery)
MGX_SUCCEEDS(hipEventRecord)
MGX_SUCCEEDS(hipEventSynchronize)
MGX_SUCCEEDS(hipGetLastError)
MGX_SUCCEEDS(hipHostRegister)
MGX_SUCCEEDS(hipHostUnregister)
MGX_SUCCEEDS(hipInit)
MGX_SUCCEEDS(hipModuleUnload)
MGX_SUCCEEDS(hipPeekAtLastError)
MGX_SUCCEEDS(hipStreamDestroy)
MGX_SUCCEEDS(hipStreamQuery)
MGX_SUCCEEDS(hipStreamSynchronize)
MGX_SUCCEEDS(hipStreamWaitEvent)

MGX_LAUNCHES(hipExtModuleLaunchKernel)
// The same function by its C++ name, which is how MIGraphX declares it.
MGX_LAUNCHES(_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j)
MGX_LAUNCHES(hipLaunchKernel)
MGX_LAUNCHES(hipModuleLaunchKernel)

// The compiler calls these for kernels that are built into a library.
extern "C" void* __hipRegisterFatBinary() { return mgx::handle(); }
MGX_SUCCEEDS(__hipPopCallConfiguration)
MGX_SUCCEEDS(__hipPushCallConfiguration)
MGX_SUCCEEDS(__hipRegisterFunction)
MGX_SUCCEEDS(__hipRegisterVar)
MGX_SUCCEEDS(__hipUnregisterFatBinary)
