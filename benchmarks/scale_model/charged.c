// Stands in for a program. It waits until clock.py has charged the command, and then becomes the
// command that the clock sends back, as words that each end in a zero byte.
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static char reply[1 << 20], *words[1 << 14];

int main(void)
{
    struct sockaddr_un address = {AF_UNIX, SOCKET};
    int clock = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), size = 0, count = 0;
    if(connect(clock, (struct sockaddr*)&address, sizeof address) != 0)
        return 126;
    for(int got; (got = read(clock, reply + size, sizeof reply - size)) > 0;)
        size += got;
    for(int i = 0; i < size; i++)
        if(i == 0 || reply[i - 1] == 0)
            words[count++] = reply + i;
    if(count > 0)
        execvp(words[0], words);
    return 127;
}
