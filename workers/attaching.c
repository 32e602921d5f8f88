/* Gets a worker's rings from a rewriter, and serves them until the rewriter lets go. */

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "serving.h"

enum { MAX_RINGS = 64 };

static int receive_greeting(int socket, struct cfw_greeting *greeting, int *memory)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = {0};
    struct iovec part = {greeting, sizeof *greeting};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    if (size <= 0) {
        return ECONNREFUSED;
    }
    if (message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS) {
        memcpy(memory, CMSG_DATA(&control.header), sizeof *memory);
    }
    if (size != sizeof *greeting || greeting->magic != CFW_MAGIC ||
        greeting->version != CFW_VERSION || greeting->ring_bytes != sizeof(struct cfw_ring) ||
        greeting->rings > MAX_RINGS) {
        return EPROTO;
    }
    return greeting->rings ? 0 : EBUSY;
}

/* Runs a thread on each ring until the socket closes. */
static int serve_rings(int socket, struct cfw_ring *rings, uint32_t count, cfw_handler *handler,
                       void *context)
{
    struct cfw_server servers[MAX_RINGS];
    uint32_t started = 0;
    int error = 0;
    while (started < count && !error) {
        servers[started] = (struct cfw_server){
            .ring = &rings[started], .number = started, .handler = handler, .context = context};
        error = cfw_server_start(&servers[started]);
        if (!error) {
            started++;
        }
    }
    for (char byte; !error && TEMP_FAILURE_RETRY(recv(socket, &byte, 1, 0)) > 0;) {
    }
    while (started) {
        cfw_server_stop(&servers[--started]);
    }
    return error;
}

static int serve_connection(int socket, cfw_handler *handler, void *context)
{
    struct cfw_greeting greeting = {0};
    int memory = -1;
    int error = receive_greeting(socket, &greeting, &memory);
    size_t size = greeting.rings * sizeof(struct cfw_ring);
    void *rings = MAP_FAILED;
    if (!error) {
        rings = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memory, 0);
        error = rings == MAP_FAILED ? errno : 0;
    }
    if (memory >= 0) {
        close(memory);
    }
    if (rings != MAP_FAILED) {
        error = serve_rings(socket, rings, greeting.rings, handler, context);
        munmap(rings, size);
    }
    return error;
}

int cfw_serve(const char *socket_path, cfw_handler *handler, void *context)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(socket_path) >= sizeof address.sun_path) {
        return ENAMETOOLONG;
    }
    memcpy(address.sun_path, socket_path, strlen(socket_path) + 1);
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (connection < 0) {
        return errno;
    }
    bool connected = connect(connection, (struct sockaddr *)&address, sizeof address) == 0;
    int error = connected ? serve_connection(connection, handler, context) : errno;
    close(connection);
    return error;
}
