/* The control socket.  A request is two little-endian 32-bit lengths, a command and a body.  One
 * client is served at a time, and a new one displaces the last. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "rewriter.h"

enum { LONGEST_LINE = 1024, LONGEST_BODY = 1 << 30, POLL_MS = 100, PATIENCE_S = 10 };

int cf_control_listen(const char *path)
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

/* Returns whether the connection is still good. */
static bool serve_request(struct cf_rewriter *rewriter, struct cf_names *names, int client)
{
    uint32_t sizes[2] = {0};
    char line[LONGEST_LINE] = {0};
    if (!read_all(client, sizes, sizeof sizes) || sizes[0] >= LONGEST_LINE ||
        sizes[1] > LONGEST_BODY) {
        return false;
    }
    uint8_t *body = malloc(sizes[1] + 1);
    char *text = NULL;
    size_t size = 0;
    bool good = body && read_all(client, line, sizes[0]) && read_all(client, body, sizes[1]);
    FILE *answer = good ? open_memstream(&text, &size) : NULL;
    if (answer) {
        cf_command(rewriter, names, line, body, sizes[1], answer);
    }
    good = answer && fclose(answer) == 0 && send(client, text, size, MSG_NOSIGNAL) == (ssize_t)size;
    free(text);
    free(body);
    return good;
}

void cf_control_serve(struct cf_rewriter *rewriter, int listener)
{
    static struct cf_names names;
    const struct timeval patience = {.tv_sec = PATIENCE_S};
    struct pollfd waits[] = {
        {listener, POLLIN, 0},
        {-1, POLLIN, 0},
        {rewriter->settings.attached ? STDIN_FILENO : -1, POLLIN, 0},
    };
    int *client = &waits[1].fd;
    while (!rewriter->stopping) {
        if (poll(waits, RTE_DIM(waits), POLL_MS) <= 0) {
            continue;
        }
        char ignored = 0;
        if (waits[2].revents && read(STDIN_FILENO, &ignored, 1) <= 0) {
            rewriter->stopping = true;
        } else if (waits[0].revents) {
            if (*client >= 0) {
                close(*client);
            }
            *client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
            setsockopt(*client, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
            setsockopt(*client, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
        } else if (waits[1].revents && !serve_request(rewriter, &names, *client)) {
            close(*client);
            *client = -1;
        }
    }
    close(listener);
    unlink(rewriter->settings.control);
}
