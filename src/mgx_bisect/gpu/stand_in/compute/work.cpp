#include "work.hpp"

#include "../calls.hpp"
#include "../memory.hpp"

#include <csignal>
#include <sched.h>
#include <thread>
#include <unistd.h>
#include <utility>
#include <vector>

namespace mgx {
namespace {

constexpr int crash_signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT};
constexpr char outside[]      = "an illegal memory access was encountered";

std::mutex device_lock;
struct sigaction previous[NSIG];
thread_local const std::string* work_name = nullptr;
thread_local const std::string* own_step  = nullptr;
thread_local std::size_t own_index        = 0;

void restore_handlers()
{
    for(int number : crash_signals)
        sigaction(number, &previous[number], nullptr);
}

void on_crash(int number)
{
    if(own_step != nullptr)
        untestable(own_step->c_str());
    if(work_name != nullptr and (number == SIGSEGV or number == SIGBUS))
        device_fault(outside);
    if(work_name != nullptr)
        untestable(("the virtual GPU crashed in " + *work_name).c_str());
    // It is another thread's crash.
    restore_handlers();
    std::raise(number);
}

// While one lives, no other thread uses the device, and crashes come to `on_crash`.
struct watched_device
{
    watched_device()
    {
        static bool recorded = false;
        if(not std::exchange(recorded, true))
            record("computing");
        struct sigaction action = {};
        action.sa_handler       = on_crash;
        for(int number : crash_signals)
            sigaction(number, &action, &previous[number]);
    }
    ~watched_device() { restore_handlers(); }

    std::lock_guard<std::mutex> held{device_lock};
};

std::size_t cores()
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

} // namespace

std::size_t worker() { return own_index; }

void device_fault(const char* what)
{
    static std::atomic<bool> reported{false};
    while(reported.exchange(true))
        pause();
    std::fflush(stdout);
    std::fprintf(stderr, "\nFault on the virtual GPU: %s in %s\n", what, work_name->c_str());
    restore_handlers();
    std::abort();
}

void run_on_device(const std::string& name,
                   std::size_t count,
                   const std::function<void(std::size_t)>& part)
{
    if(is_tuning())
        return;
    const watched_device device;
    std::atomic<std::size_t> next{0};
    const auto work = [&](std::size_t index) {
        own_index = index;
        work_name = &name;
        for(std::size_t taken = next++; taken < count; taken = next++)
            part(taken);
    };
    // No thread outlives the work, so a program may fork.
    std::vector<std::thread> others;
    for(std::size_t index = 1, most = std::min(count, cores()); index < most; index++)
        others.emplace_back(work, index);
    work(0);
    for(auto& thread : others)
        thread.join();
    if(not memory().has_intact_edges())
        device_fault(outside);
    work_name = nullptr;
}

void run_own_step(const std::string& reason, const std::function<void()>& step)
{
    const watched_device device;
    own_step = &reason;
    step();
    own_step = nullptr;
}

} // namespace mgx
