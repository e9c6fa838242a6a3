// The device's work, which runs on all of the host's cores.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

namespace mgx {

// Calls `part` with each index below `count`, and returns when all have ended. If one of them
// leaves its buffers, the process ends as it would on a device, with a message that has `name`.
// While MIGraphX times its candidates for tuning, nothing is called. Calls cannot be nested.
void run_on_device(const std::string& name,
                   std::size_t count,
                   const std::function<void(std::size_t)>& part);

// Which of the threads of `run_on_device` this is, counted from 0.
std::size_t worker();

// Ends the process for a fault of the work that is running, such as "an assertion failed".
[[noreturn]] void device_fault(const char* what);

// Calls a step of the virtual GPU's own. If that crashes, the commit is untestable for this reason.
void run_own_step(const std::string& reason, const std::function<void()>& step);

// Whether this thread of MIGraphX is timing a candidate for tuning.
bool is_tuning();

} // namespace mgx
