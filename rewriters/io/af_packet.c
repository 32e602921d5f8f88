/* Corrects four things that DPDK's af_packet driver asks of the kernel, and has no option against.
 * These definitions take the place of the C library's in the whole process. */
#include <linux/if_packet.h>
#include <linux/poll.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/compiler.h"

/* Until it is bound, a socket with a protocol takes in the frames of every interface. */
int socket(int domain, int type, int protocol)
{
    return (int)syscall(SYS_socket, domain, type, domain == AF_PACKET ? 0 : protocol);
}

/* PACKET_FANOUT_FLAG_DEFRAG is cleared, or the kernel would hold fragments back and reassemble
 * them.
 *
 * The driver numbers a device's group of queues by its process id and interface index, so another
 * rewriter's can have the same number.  The kernel picks one instead, when the first queue joins.
 */
static int join_fanout(int fd, uint32_t asked)
{
    static uint32_t last_asked;
    static uint32_t given;
    socklen_t size = sizeof given;
    bool first = asked != last_asked;
    uint32_t fanout = asked & ~((uint32_t)PACKET_FANOUT_FLAG_DEFRAG << 16 | UINT16_MAX);
    fanout |= first ? (uint32_t)PACKET_FANOUT_FLAG_UNIQUEID << 16 : given & UINT16_MAX;
    last_asked = asked;
    if (syscall(SYS_setsockopt, fd, SOL_PACKET, PACKET_FANOUT, &fanout, sizeof fanout) != 0) {
        return -1;
    }
    return getsockopt(fd, SOL_PACKET, PACKET_FANOUT, &given, &size);
}

int setsockopt(int fd, int level, int optname, const void *optval, socklen_t optlen)
{
    if (level == SOL_PACKET && optname == PACKET_FANOUT && optlen == sizeof(uint32_t)) {
        return join_fanout(fd, cf_load32(optval));
    }
    return (int)syscall(SYS_setsockopt, fd, level, optname, optval, optlen);
}

/* When its transmit ring is full, the driver waits for room without a time limit.  An interface
 * that has lost its link makes none, even once the link is back, so the core would hang for good.
 */
int poll(struct pollfd *fds, unsigned long nfds, int timeout)
{
    enum { LONGEST_WAIT_MS = 2 };
    if (timeout < 0 && nfds == 1 && fds->events == POLLOUT) {
        timeout = LONGEST_WAIT_MS;
    }
    struct timespec limit = {timeout / 1000, timeout % 1000 * 1000000L};
    return (int)syscall(SYS_ppoll, fds, nfds, timeout < 0 ? NULL : &limit, NULL, 0);
}
