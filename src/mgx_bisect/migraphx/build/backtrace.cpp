// Records the stack at each throw and at a fatal signal. It is started through LD_PRELOAD.
//
// Each record is a file in $MGX_STACKS: the time, the signal or else 0, a line for each frame with
// its address and its binary, an empty line, and the exception's message.
#include <dlfcn.h>
#include <exception>
#include <execinfo.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <typeinfo>
#include <unistd.h>

namespace {

constexpr int most_frames = 256;
// A pass may throw and catch very often, so each process keeps only its last throws.
constexpr unsigned kept_throws = 32;
constexpr int fatal_signals[]  = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};

char folder[PATH_MAX], program[PATH_MAX];

struct frame
{
    uintptr_t address;
    int file;
};

int write_if_inside(dl_phdr_info* binary, size_t, void* data)
{
    const frame& each = *static_cast<frame*>(data);
    uintptr_t address = each.address - binary->dlpi_addr;
    for(int i = 0; i < binary->dlpi_phnum; i++)
    {
        const auto& part = binary->dlpi_phdr[i];
        if(part.p_type != PT_LOAD or address - part.p_vaddr >= part.p_memsz)
            continue;
        // No memory is allocated, since a crash may have happened in the allocator.
        char line[PATH_MAX + 32];
        const char* name = *binary->dlpi_name ? binary->dlpi_name : program;
        int size = snprintf(line, sizeof line, "%jx %.*s\n", uintmax_t(address), PATH_MAX, name);
        return write(each.file, line, size) != 0;
    }
    return 0;
}

// The first `own` frames are of this library and the kernel.
__attribute__((noinline)) void record(unsigned slot, int signal, int own, const char* message)
{
    char text[PATH_MAX + 32];
    snprintf(text, sizeof text, "%s/%d-%u", folder, getpid(), slot);
    int file = *folder ? open(text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644) : -1;
    if(file < 0)
        return;
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    write(file, text, sprintf(text, "%jd%09ld %d\n", intmax_t(now.tv_sec), now.tv_nsec, signal));
    void* frames[most_frames];
    for(int i = own, depth = backtrace(frames, most_frames); i < depth; i++)
    {
        // A caller's address is that of the instruction after its call.
        frame each = {uintptr_t(frames[i]) - (signal and i == own ? 0 : 1), file};
        dl_iterate_phdr(write_if_inside, &each);
    }
    write(file, text, snprintf(text, sizeof text, "\n%.1000s", message));
    close(file);
}

void on_fatal(int signal)
{
    record(kept_throws, signal, 3, "");
    raise(signal);
}

__attribute__((constructor)) void start()
{
    if(const char* given = getenv("MGX_STACKS"))
        snprintf(folder, sizeof folder, "%s", given);
    readlink("/proc/self/exe", program, sizeof program - 1);
    void* first;
    backtrace(&first, 1); // its first call loads a library, which a handler must not
    static char spare[1 << 18];
    stack_t stack = {spare, 0, sizeof spare}; // for a stack that overflows
    sigaltstack(&stack, nullptr);
    struct sigaction action = {}, before;
    action.sa_handler       = on_fatal;
    action.sa_flags         = SA_ONSTACK | SA_RESETHAND;
    for(int signal : fatal_signals)
        if(sigaction(signal, nullptr, &before) == 0 and before.sa_handler == SIG_DFL)
            sigaction(signal, &action, nullptr);
}

} // namespace

// Compilers declare this function themselves, each with other types.
void on_throw(void*, std::type_info*, void (*)(void*)) asm("__cxa_throw");
void on_throw(void* thrown, std::type_info* type, void (*destroy)(void*))
{
    static unsigned throws = 0;
    void* base             = thrown;
    const bool is_standard = typeid(std::exception).__do_catch(type, &base, 1);
    const char* message    = is_standard ? static_cast<std::exception*>(base)->what() : "";
    record(__atomic_fetch_add(&throws, 1, __ATOMIC_RELAXED) % kept_throws, 0, 2, message);
    reinterpret_cast<decltype(&on_throw)>(dlsym(RTLD_NEXT, "__cxa_throw"))(thrown, type, destroy);
}
