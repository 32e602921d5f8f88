/* The sockets by which workers attach, and the memory that they are given. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "opaque/opaque.h"

enum { CLIENT = CF_MAX_CHANNELS, WAIT_US = 50 }; /* An event names a channel, plus CLIENT. */

static bool watch(const struct cf_rewriter *rewriter, int socket, uint32_t number)
{
    struct epoll_event event = {EPOLLIN, {.u32 = number}};
    return epoll_ctl(rewriter->channel_events, EPOLL_CTL_ADD, socket, &event) == 0;
}

static size_t ring_bytes(const struct cf_rewriter *rewriter)
{
    return rewriter->lcore_count * sizeof(struct cfw_ring);
}

struct replacement {
    uint32_t channel;
    struct cfw_ring *ring;
};

static bool replace_ring(struct cf_engine *engine, void *argument)
{
    const struct replacement *replacement = argument;
    cf_replace_ring(cf_lcore_of(engine), replacement->channel, replacement->ring);
    return false;
}

/* Has every lcore go on with these rings, or with none. */
static void replace_rings(struct cf_rewriter *rewriter, uint32_t number, struct cfw_ring *rings)
{
    for (uint32_t core = 0; core < rewriter->lcore_count; core++) {
        struct replacement task = {number, rings ? &rings[core] : NULL};
        cf_lcore_do(rewriter->lcores[core], replace_ring, NULL, &task);
    }
    rewriter->channels[number]->rings = rings;
}

/* The rings of a worker that has `left` are emptied, or it could hoard this process's memory by
 * attaching again and again. */
static void detach(struct cf_rewriter *rewriter, uint32_t number, bool left)
{
    struct cf_channel *channel = rewriter->channels[number];
    if (channel->client >= 0) {
        struct cfw_ring *rings = channel->rings;
        replace_rings(rewriter, number, NULL);
        if (left) {
            madvise(rings, ring_bytes(rewriter), MADV_REMOVE);
        }
        munmap(rings, ring_bytes(rewriter));
        close(channel->client);
        channel->client = -1;
    }
}

/* Sends the rings' memfd.  If `memory` is -1, it says instead that another worker has the rings. */
static bool greet(int client, uint32_t rings, int memory)
{
    struct cfw_greeting greeting = {CFW_MAGIC, CFW_VERSION, rings, sizeof(struct cfw_ring)};
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof memory)];
    } control;
    memset(&control, 0, sizeof control);
    control.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof memory), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), &memory, sizeof memory);
    struct iovec part = {&greeting, sizeof greeting};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = memory < 0 ? 0 : sizeof control};
    return sendmsg(client, &message, MSG_NOSIGNAL) == sizeof greeting;
}

/* New rings, which the client has been sent, or NULL.  The seals stop it from cutting them short,
 * which would end the rewriter with SIGBUS. */
static struct cfw_ring *share_rings(const struct cf_rewriter *rewriter, int client)
{
    size_t size = ring_bytes(rewriter);
    void *rings = MAP_FAILED;
    int memory = memfd_create("chainfold-rings", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memory < 0) {
        return NULL;
    }
    if (fallocate(memory, 0, 0, (off_t)size) == 0 &&
        fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
        rings = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memory, 0);
    }
    if (rings != MAP_FAILED && !greet(client, rewriter->lcore_count, memory)) {
        munmap(rings, size);
        rings = MAP_FAILED;
    }
    close(memory);
    return rings == MAP_FAILED ? NULL : rings;
}

static void attach(struct cf_rewriter *rewriter, uint32_t number)
{
    struct cf_channel *channel = rewriter->channels[number];
    int client = accept4(channel->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (client < 0) {
        return;
    }
    struct cfw_ring *rings = NULL;
    if (channel->client >= 0) {
        greet(client, 0, -1);
    } else if (watch(rewriter, client, CLIENT + number)) {
        rings = share_rings(rewriter, client);
    }
    if (rings) {
        channel->client = client;
        replace_rings(rewriter, number, rings);
    } else {
        close(client);
    }
}

void cf_poll_channels(struct cf_rewriter *rewriter)
{
    struct epoll_event events[2 * CF_MAX_CHANNELS];
    int count = epoll_wait(rewriter->channel_events, events, RTE_DIM(events), 0);
    for (int i = 0; i < count; i++) { /* A worker sends nothing, so any event is its end. */
        if (events[i].data.u32 >= CLIENT) {
            detach(rewriter, events[i].data.u32 - CLIENT, true);
        }
    }
    for (int i = 0; i < count; i++) {
        if (events[i].data.u32 < CLIENT) {
            attach(rewriter, events[i].data.u32);
        }
    }
}

/* Listens at CONTROL.workers/CHAIN/NAME.sock.  The folders' permissions decide who may attach. */
static const char *listen_for(const struct cf_rewriter *rewriter, struct cf_channel *channel)
{
    char *path = channel->address.sun_path;
    channel->address.sun_family = AF_UNIX;
    int length = snprintf(path, sizeof channel->address.sun_path, "%s.workers/%s%s%s.sock",
                          rewriter->settings.control, channel->chain_name,
                          *channel->chain_name ? "/" : "", channel->name);
    if (length < 0 || (size_t)length >= sizeof channel->address.sun_path) {
        return "the path of a worker's socket is over 107 bytes; shorten its name or the chain's";
    }
    for (char *at = path + strlen(rewriter->settings.control); (at = strchr(at, '/')); at++) {
        *at = '\0';
        mkdir(path, 0700);
        *at = '/';
    }
    unlink(path); /* This process has the control socket, so a killed one left any file here. */
    channel->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (channel->listener < 0 ||
        bind(channel->listener, (struct sockaddr *)&channel->address, sizeof channel->address) ||
        listen(channel->listener, 4)) {
        return "cannot make a worker's socket beside the control socket";
    }
    fchmodat(AT_FDCWD, path, 0666, AT_SYMLINK_NOFOLLOW);
    return NULL;
}

static void free_channel(struct cf_channel *channel)
{
    if (channel->listener >= 0) {
        close(channel->listener);
        unlink(channel->address.sun_path);
    }
    cf_arena_free(&channel->arena);
    free(channel);
}

static const char *open_channel(struct cf_rewriter *rewriter,
                                const struct cf_allocation *allocation,
                                struct cf_attachment *function)
{
    uint32_t vacant = CF_MAX_CHANNELS;
    for (uint32_t n = CF_MAX_CHANNELS; n-- > 0;) {
        const struct cf_channel *other = rewriter->channels[n];
        if (!other) {
            vacant = n;
        } else if (strcmp(other->chain_name, allocation->name) == 0 &&
                   strcmp(other->name, function->name) == 0) {
            function->channel = n;
            return other->chain == allocation->chain ? NULL
                                                     : "another chain of that name has the worker";
        }
    }
    if (vacant == CF_MAX_CHANNELS) {
        return "there are too many workers";
    }
    struct cf_channel *channel = malloc(sizeof *channel);
    if (!channel) {
        return CF_NO_MEMORY;
    }
    *channel = (struct cf_channel){.chain = allocation->chain, .listener = -1, .client = -1};
    memcpy(channel->chain_name, allocation->name, sizeof channel->chain_name);
    memcpy(channel->name, function->name, sizeof channel->name);
    channel->queues =
        cf_arena_alloc(&channel->arena, rewriter->lcore_count, sizeof *channel->queues);
    const char *error = channel->queues ? listen_for(rewriter, channel) : CF_NO_MEMORY;
    if (!error && !watch(rewriter, channel->listener, vacant)) {
        error = CF_NO_MEMORY;
    }
    if (error) {
        free_channel(channel);
        return error;
    }
    rewriter->channels[function->channel = vacant] = channel;
    return NULL;
}

static void share_buffers(struct cf_rewriter *rewriter)
{
    uint32_t shares = 0;
    for (uint32_t n = 0; n < CF_MAX_CHANNELS; n++) {
        if (rewriter->channels[n]) {
            shares += CF_OFFLOAD_FRACTION * rewriter->lcore_count;
        }
    }
    if (shares) {
        rewriter->max_in_flight =
            RTE_MIN(RTE_MAX(rewriter->pool->size / shares, 1U), CFW_SLOTS + 0U);
        rewriter->max_long_in_flight = RTE_MAX(rewriter->long_pool->size / shares, 1U);
    }
}

/* Waits for the frames that the program's workers have now.  Their `stall_ms` bounds that. */
static void await_in_flight(const struct cf_rewriter *rewriter, const struct cf_program *program)
{
    for (uint32_t n = 0; n < program->function_count * rewriter->lcore_count; n++) {
        const struct cf_attachment *function = &program->functions[n / rewriter->lcore_count];
        const struct cf_channel_queue *queue =
            &rewriter->channels[function->channel]->queues[n % rewriter->lcore_count];
        for (uint64_t offloaded = queue->offloaded;
             queue->returned < offloaded && !rewriter->stopping;) {
            usleep(WAIT_US);
        }
    }
    cf_await_new_rounds(rewriter);
}

const char *cf_open_channels(struct cf_rewriter *rewriter, struct cf_program *const *programs)
{
    const char *error = NULL;
    for (uint32_t n = 0; n < CF_ORIGINS; n++) {
        const struct cf_program *old = rewriter->programs[n];
        struct cf_program *added = programs[n] == old ? NULL : programs[n];
        for (uint32_t i = 0; added && i < added->function_count && !error; i++) {
            error = open_channel(rewriter, &added->allocation, &added->functions[i]);
        }
        /* A frame may have each of its functions still to go through. */
        for (uint32_t i = 0; old && !programs[n] && i < old->function_count && !rewriter->stopping;
             i++) {
            await_in_flight(rewriter, old);
        }
    }
    share_buffers(rewriter);
    return error;
}

void cf_close_channels(struct cf_rewriter *rewriter)
{
    cf_set named = 0;
    bool stopping = rewriter->stopping;
    for (uint32_t n = 0; n < CF_ORIGINS && !stopping; n++) {
        const struct cf_program *program = rewriter->programs[n];
        for (uint32_t i = 0; program && i < program->function_count; i++) {
            named |= (cf_set)1 << program->functions[i].channel;
        }
    }
    for (uint32_t core = 0; stopping && core < rewriter->lcore_count; core++) {
        while (rewriter->lcores[core]->started) { /* It may offload in its last round. */
            usleep(WAIT_US);
        }
    }
    CF_FOR_EACH (n, ~named) {
        if (rewriter->channels[n]) {
            detach(rewriter, (uint32_t)n, false);
            free_channel(rewriter->channels[n]);
            rewriter->channels[n] = NULL;
        }
    }
    share_buffers(rewriter);
}

static json_t *channel_json(const struct cf_rewriter *rewriter, const struct cf_channel *channel)
{
    static const struct {
        const char *key;
        size_t offset;
    } counters[] = {
        {"lent", offsetof(struct cf_channel_queue, offloaded)},
        {"passed", offsetof(struct cf_channel_queue, judged[CFW_PASS])},
        {"changed", offsetof(struct cf_channel_queue, judged[CFW_CHANGED])},
        {"answered", offsetof(struct cf_channel_queue, judged[CFW_ANSWER])},
        {"dropped", offsetof(struct cf_channel_queue, judged[CFW_DROP])},
        {"faults", offsetof(struct cf_channel_queue, judged[CF_BAD_VERDICT])},
        {"unjudged", offsetof(struct cf_channel_queue, unjudged)},
        {"stalls", offsetof(struct cf_channel_queue, stalls)},
    };
    json_t *object = json_pack("{s:I, s:s, s:b}", "chain", (json_int_t)channel->chain, "name",
                               channel->name, "attached", channel->client >= 0);
    for (size_t n = 0; n < RTE_DIM(counters); n++) {
        uint64_t sum = 0;
        for (uint32_t core = 0; core < rewriter->lcore_count; core++) {
            sum += *(cf_counter *)((char *)&channel->queues[core] + counters[n].offset);
        }
        object = cf_json_set(object, counters[n].key, cf_json_count(sum));
    }
    return object;
}

json_t *cf_channels_json(const struct cf_rewriter *rewriter)
{
    json_t *list = json_array();
    for (uint32_t n = 0; n < CF_MAX_CHANNELS; n++) {
        if (rewriter->channels[n]) {
            list = cf_json_append(list, channel_json(rewriter, rewriter->channels[n]));
        }
    }
    return list;
}
