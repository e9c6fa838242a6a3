// Preloaded into Ninja, so that the times in its log, which guide the search, are the clock's.
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((constructor)) static void only_here(void) { unsetenv("LD_PRELOAD"); }

// std::chrono::steady_clock::now
long _ZNSt6chrono3_V212steady_clock3nowEv(void)
{
    double seconds = 0;
    int file       = open(NOW, O_RDONLY);
    read(file, &seconds, sizeof seconds);
    close(file);
    return seconds * 1e9;
}
