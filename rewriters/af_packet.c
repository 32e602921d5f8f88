/* Keeps the kernel from reassembling IP fragments on af_packet devices.
 *
 * DPDK's driver always asks for that when it joins a fanout group, and has no option against it.
 * Fragments would be held back, or reach the chain as one packet, which it may treat differently.
 * This definition takes the place of the C library's in the whole process, and clears that flag.
 */
#include <linux/if_packet.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "compiler.h"

int setsockopt(int fd, int level, int optname, const void *optval, socklen_t optlen)
{
    uint32_t fanout = 0;
    if (level == SOL_PACKET && optname == PACKET_FANOUT && optlen == sizeof fanout) {
        fanout = cf_load32(optval) & ~((uint32_t)PACKET_FANOUT_FLAG_DEFRAG << 16);
        optval = &fanout;
    }
    return (int)syscall(SYS_setsockopt, fd, level, optname, optval, optlen);
}
