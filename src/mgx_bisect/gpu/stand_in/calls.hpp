// For calls whose parameters do not matter. They are defined by their symbols alone, so that they
// compile whichever parameters a release of ROCm gives them. Success is 0 in every ROCm library.
#pragma once

#include "report.hpp"

#include <atomic>
#include <cstdint>
#include <string_view>

#define MGX_DEFINE(symbol, parameters)                        \
    extern "C" int mgx_##symbol parameters __asm__(#symbol); \
    extern "C" int mgx_##symbol parameters

#define MGX_SUCCEEDS(symbol) \
    MGX_DEFINE(symbol, ()) { return 0; }

// Gives a handle through its first parameter.
#define MGX_CREATES(symbol) \
    MGX_DEFINE(symbol, (void** made)) { return *made = mgx::handle(), 0; }

// Would compute something on a real GPU.
#define MGX_LAUNCHES(symbol) \
    MGX_DEFINE(symbol, ()) { return mgx::launch(), 0; }

namespace mgx {

inline std::atomic<bool> launched{false};
inline std::atomic<bool> host_memory_mapped{false};

// One of the virtual GPU's properties, which mgx-bisect puts in the environment.
inline const char* property(const char* name)
{
    const char* value = std::getenv(name);
    if(value == nullptr)
        untestable("the case removed the virtual GPU's variables from its environment");
    return value;
}

inline unsigned long number(const char* name) { return std::strtoul(property(name), nullptr, 10); }

inline bool values_are(std::string_view what) { return property("MGX_VIRTUAL_VALUES") == what; }

// Of launches that computed nothing. If they matter, mgx-bisect runs the case again.
inline void read_results()
{
    static std::atomic<bool> recorded{false};
    if(not recorded.exchange(true))
        record("results-read");
    if(values_are("needed"))
        std::_Exit(125);
}

// With offload copy, no call copies the results: a kernel writes them to the host's memory.
inline void launch()
{
    if(values_are("computed"))
        untestable("the part of the virtual GPU that computes is not loaded, or lacks this launch");
    launched = true;
    if(host_memory_mapped)
        read_results();
}

// Nothing reads through a handle, but MIGraphX compares streams, so each is new. Small numbers are
// left out, since HIP gives them to its default streams.
inline void* handle()
{
    static std::atomic<std::uintptr_t> made{0};
    return reinterpret_cast<void*>(++made * 256);
}

} // namespace mgx
