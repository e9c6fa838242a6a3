// MIGraphX launches each candidate for tuning many times, and reads none of the results. Only such
// a loop makes events with hipEventCreate, so launches are skipped while one of those lives.
#include "../calls.hpp"
#include "work.hpp"

#include <dlfcn.h>
#include <set>

namespace {

thread_local std::set<void*> timing_events;

// A user's program may time launches whose results it does read.
bool is_in_migraphx(void* address)
{
    Dl_info place = {};
    return dladdr(address, &place) != 0 and
           std::string_view{place.dli_fname}.find("libmigraphx_gpu") != std::string_view::npos;
}

} // namespace

bool mgx::is_tuning() { return not timing_events.empty(); }

MGX_DEFINE(hipEventCreate, (void** event))
{
    *event = mgx::handle();
    if(is_in_migraphx(__builtin_return_address(0)))
        timing_events.insert(*event);
    return 0;
}

MGX_DEFINE(hipEventDestroy, (void* event))
{
    if(mgx::is_tuning())
        timing_events.erase(event);
    return 0;
}
