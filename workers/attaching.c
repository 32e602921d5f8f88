#include "attaching.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "serving.h"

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
        greeting->rings > CFW_MOST_RINGS) {
        return EPROTO;
    }
    return greeting->rings ? 0 : EBUSY;
}

static int map_rings(struct cfw_attachment *attachment)
{
    struct cfw_greeting greeting = {0};
    int memory = -1;
    int error = receive_greeting(attachment->socket, &greeting, &memory);
    if (!error) {
        attachment->count = greeting.rings;
        attachment->rings = mmap(NULL, greeting.rings * sizeof(struct cfw_ring),
                                 PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memory, 0);
        error = attachment->rings == MAP_FAILED ? errno : 0;
    }
    if (memory >= 0) {
        close(memory);
    }
    return error;
}

int cfw_attach(const char *socket_path, struct cfw_attachment *attachment)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(socket_path) >= sizeof address.sun_path) {
        return ENAMETOOLONG;
    }
    memcpy(address.sun_path, socket_path, strlen(socket_path) + 1);
    attachment->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (attachment->socket < 0) {
        return errno;
    }
    int error = connect(attachment->socket, (struct sockaddr *)&address, sizeof address) == 0
                    ? map_rings(attachment)
                    : errno;
    if (error) {
        close(attachment->socket);
    }
    return error;
}

void cfw_detach(struct cfw_attachment *attachment)
{
    munmap(attachment->rings, attachment->count * sizeof(struct cfw_ring));
    close(attachment->socket);
}

int cfw_serve(const char *socket_path, cfw_handler *handler, void *context)
{
    struct cfw_attachment attachment = {0};
    struct cfw_server servers[CFW_MOST_RINGS];
    int error = cfw_attach(socket_path, &attachment);
    if (error) {
        return error;
    }
    uint32_t started = 0;
    while (started < attachment.count && !error) {
        servers[started] = (struct cfw_server){.ring = &attachment.rings[started],
                                               .number = started,
                                               .handler = handler,
                                               .context = context};
        error = cfw_server_start(&servers[started]);
        if (!error) {
            started++;
        }
    }
    for (char byte; !error && TEMP_FAILURE_RETRY(recv(attachment.socket, &byte, 1, 0)) > 0;) {
    }
    while (started) {
        cfw_server_stop(&servers[--started]);
    }
    cfw_detach(&attachment);
    return error;
}
