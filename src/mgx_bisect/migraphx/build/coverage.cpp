// Records which lines of a program run. The dynamic loader starts this library through LD_AUDIT.
//
// Each line gets a breakpoint, which is removed when it is first reached, so the program runs at
// full speed. The marks go straight to a shared file, so they outlast a crash or a kill.
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <ucontext.h>
#include <unistd.h>

namespace {

#if defined(__x86_64__)
using instruction                = uint8_t;
constexpr instruction breakpoint = 0xcc;
constexpr uintptr_t overshoot    = 1;
auto& counter(mcontext_t& registers) { return registers.gregs[REG_RIP]; }
#elif defined(__aarch64__)
using instruction                = uint32_t;
constexpr instruction breakpoint = 0xd4200000;
constexpr uintptr_t overshoot    = 0;
auto& counter(mcontext_t& registers) { return registers.pc; }
#endif

// As coverage.py writes them, in order of address.
struct line
{
    uint64_t address;
    uint32_t replaced;
    uint32_t ran;
};

struct binary
{
    uintptr_t base;
    line* lines;
    size_t count;
};

constexpr int most_binaries = 64;
binary binaries[most_binaries];
int loaded = 0;

void put(uintptr_t address, instruction value)
{
    *reinterpret_cast<instruction*>(address) = value;
    __builtin___clear_cache(reinterpret_cast<char*>(address),
                            reinterpret_cast<char*>(address + sizeof value));
}

int compare(const void* address, const void* entry)
{
    uint64_t a = *static_cast<const uint64_t*>(address), b = static_cast<const line*>(entry)->address;
    return (a > b) - (a < b);
}

void on_breakpoint(int, siginfo_t*, void* context)
{
    auto& next   = counter(static_cast<ucontext_t*>(context)->uc_mcontext);
    uintptr_t at = next - overshoot;
    for(int i = loaded - 1; i >= 0; i--)
    {
        const binary& each = binaries[i];
        uint64_t address   = at - each.base;
        if(void* found = bsearch(&address, each.lines, each.count, sizeof(line), compare))
        {
            static_cast<line*>(found)->ran = 1;
            put(at, static_cast<line*>(found)->replaced);
            next = at;
            return;
        }
    }
    signal(SIGTRAP, SIG_DFL);
    kill(getpid(), SIGTRAP);
}

// A table is named after the name and the size of its binary.
binary open_table(const link_map& map)
{
    struct stat facts;
    char real[PATH_MAX], path[PATH_MAX];
    const char* folder = getenv("MGX_LINE_TABLES");
    const char* name   = *map.l_name ? map.l_name : "/proc/self/exe";
    if(not folder or not realpath(name, real) or stat(real, &facts) != 0)
        return {};
    snprintf(path, sizeof path, "%s/%s-%jd", folder, basename(real), intmax_t(facts.st_size));
    int file = open(path, O_RDWR);
    if(file < 0)
        return {};
    size_t size = lseek(file, 0, SEEK_END);
    void* lines = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return {map.l_addr, static_cast<line*>(lines), lines == MAP_FAILED ? 0 : size / sizeof(line)};
}

} // namespace

extern "C" unsigned la_version(unsigned version) { return version; }

extern "C" unsigned la_objopen(link_map* map, Lmid_t, uintptr_t*)
{
    binary opened = open_table(*map);
    if(opened.count == 0 or loaded == most_binaries)
        return 0;
    uintptr_t first = (opened.base + opened.lines[0].address) & -uintptr_t(getpagesize());
    uintptr_t last  = opened.base + opened.lines[opened.count - 1].address + sizeof(instruction);
    if(mprotect(reinterpret_cast<void*>(first), last - first, PROT_READ | PROT_WRITE | PROT_EXEC))
        return 0;
    struct sigaction action = {};
    action.sa_sigaction     = on_breakpoint;
    action.sa_flags         = SA_SIGINFO;
    sigaction(SIGTRAP, &action, nullptr);
    binaries[loaded++] = opened;
    for(line* each = opened.lines; each < opened.lines + opened.count; each++)
    {
        each->replaced = *reinterpret_cast<instruction*>(opened.base + each->address);
        put(opened.base + each->address, breakpoint);
    }
    return 0;
}
