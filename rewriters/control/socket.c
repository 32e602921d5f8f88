/* The control socket.  A request is two little-endian 32-bit lengths, a command and a body.  One
 * request is served at a time.  When there are too many clients, a new one displaces another. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "control/commands.h"
#include "holddown/holddown.h"
#include "opaque/opaque.h"

enum { LONGEST_LINE = 2048, LONGEST_BODY = 1 << 30, POLL_MS = 100, TIMEOUT_S = 10 };
enum { SCAN_POLL_MS = 5 }; /* While the logs are being read for held ports. */
enum { LISTENER, PARENT, CHANNELS, FIRST_CLIENT, WAITS = FIRST_CLIENT + 8 };

static int listen_at(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path) {
        cf_die("the control socket's path is over %zu bytes; choose a shorter one",
               sizeof address.sun_path - 1);
    }
    memcpy(address.sun_path, path, strlen(path) + 1);
    struct stat status;
    if (lstat(path, &status) == 0 && S_ISSOCK(status.st_mode)) {
        int probe = socket(AF_UNIX, SOCK_STREAM, 0);
        if (connect(probe, (struct sockaddr *)&address, sizeof address) != 0 &&
            errno == ECONNREFUSED) {
            unlink(path); /* Left by a rewriter that was killed. */
        }
        close(probe);
    }
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    mode_t mask = umask(0077);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(listener, 4) != 0) {
        cf_die("cannot listen on %s: %s", path, strerror(errno));
    }
    umask(mask);
    return listener;
}

static bool read_all(int client, void *to, size_t size)
{
    for (char *at = to; size > 0;) {
        ssize_t got = recv(client, at, size, 0);
        if (got <= 0) {
            return false;
        }
        at += got;
        size -= (size_t)got;
    }
    return true;
}

bool cf_send_all(int client, const void *bytes, size_t size)
{
    for (const char *at = bytes; size > 0;) {
        ssize_t sent = send(client, at, size, MSG_NOSIGNAL);
        if (sent <= 0) {
            return false;
        }
        at += sent;
        size -= (size_t)sent;
    }
    return true;
}

/* Returns whether the connection is still good. */
static bool serve_request(struct cf_rewriter *rewriter, struct cf_client *who, int client)
{
    uint32_t sizes[2] = {0};
    char line[LONGEST_LINE] = {0};
    if (!read_all(client, sizes, sizeof sizes) || sizes[0] >= LONGEST_LINE ||
        sizes[1] > LONGEST_BODY) {
        return false;
    }
    uint8_t *body = malloc(sizes[1] + 1);
    bool good = body && read_all(client, line, sizes[0]) && read_all(client, body, sizes[1]);
    if (good) {
        body[sizes[1]] = 0;
        struct cf_request request = {
            .rewriter = rewriter, .client = who, .body = body, .body_size = sizes[1]};
        good = cf_run_command(request, line, client);
    }
    free(body);
    return good;
}

/* Returns the new client's place.  If all are taken, the client that has been quiet longest is
 * closed. */
static int accept_client(struct pollfd *waits, uint64_t *last_heard, uint64_t now)
{
    const struct timeval timeout = {.tv_sec = TIMEOUT_S};
    int place = FIRST_CLIENT;
    for (int i = FIRST_CLIENT; i < WAITS; i++) {
        if (last_heard[i] < last_heard[place]) {
            place = i;
        }
    }
    if (waits[place].fd >= 0) {
        close(waits[place].fd);
    }
    int client = accept4(waits[LISTENER].fd, NULL, NULL, SOCK_CLOEXEC);
    setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(client, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    waits[place] = (struct pollfd){client, POLLIN, 0};
    last_heard[place] = now;
    return place;
}

/* Gives the connection to the heartbeat's thread or to a feed's.  False if that has too many. */
static bool give_to_thread(const struct cf_rewriter *rewriter, const struct cf_client *who,
                           int client)
{
    return who->wants_heartbeat ? cf_heartbeat_add(client)
                                : cf_holddown_add_feed(rewriter->holddown, client);
}

static void forget_client(struct cf_client *who)
{
    cf_drop_drafts(who);
    *who = (struct cf_client){0};
}

void cf_control_serve(struct cf_rewriter *rewriter)
{
    int listener = listen_at(rewriter->settings.control);
    struct cf_client clients[WAITS] = {0};
    struct pollfd waits[WAITS];
    uint64_t last_heard[WAITS] = {0};
    for (int i = 0; i < WAITS; i++) {
        waits[i] = (struct pollfd){i == LISTENER ? listener : -1, POLLIN, 0};
    }
    waits[PARENT].fd = rewriter->settings.attached ? STDIN_FILENO : -1;
    waits[CHANNELS].fd = rewriter->channel_events = epoll_create1(EPOLL_CLOEXEC);
    for (uint64_t turn = 1; !rewriter->stopping; turn++) {
        cf_devices_watch(rewriter);
        if (poll(waits, WAITS,
                 cf_holddown_poll_scan(rewriter->holddown) ? SCAN_POLL_MS : POLL_MS) <= 0) {
            continue;
        }
        char ignored = 0;
        if (waits[PARENT].revents && read(STDIN_FILENO, &ignored, 1) <= 0) {
            rewriter->stopping = true;
        }
        if (waits[CHANNELS].revents) {
            cf_poll_channels(rewriter);
        }
        for (int i = FIRST_CLIENT; i < WAITS; i++) {
            if (!waits[i].revents) {
                continue;
            }
            last_heard[i] = turn;
            bool good = serve_request(rewriter, &clients[i], waits[i].fd);
            if (!good || clients[i].wants_heartbeat || clients[i].wants_feed) {
                if (!good || !give_to_thread(rewriter, &clients[i], waits[i].fd)) {
                    close(waits[i].fd);
                }
                forget_client(&clients[i]);
                waits[i].fd = -1;
                last_heard[i] = 0;
            }
        }
        if (waits[LISTENER].revents) {
            forget_client(&clients[accept_client(waits, last_heard, turn)]);
        }
    }
    for (int i = FIRST_CLIENT; i < WAITS; i++) {
        forget_client(&clients[i]);
    }
    cf_close_channels(rewriter);
    close(listener);
    unlink(rewriter->settings.control);
}
