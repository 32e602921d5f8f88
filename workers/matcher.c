/* chainfold-matcher: a worker that drops frames whose payload holds one of a file's patterns. */
#include <err.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "chainfold_worker.h"
#include "patterns.h"

enum { IP = 14, SHORTEST_HEADER = 20, TCP = 6, UDP = 17, RETRY_US = 50000, BAD_INPUT = 2 };

/* The offset after the valid IPv4, TCP and UDP headers.  All that follows is searched. */
static uint32_t payload_of(const uint8_t *frame, uint32_t length)
{
    if (length < IP + SHORTEST_HEADER || frame[12] != 0x08 || frame[13] != 0) {
        return IP;
    }
    const uint8_t *ip = frame + IP;
    uint32_t transport = IP + 4 * (ip[0] & 15U);
    if (transport < IP + SHORTEST_HEADER || transport > length) {
        return IP;
    }
    bool first = (ip[6] & 0x1f) == 0 && ip[7] == 0;
    uint32_t header = first && ip[9] == UDP ? 8 : 0;
    if (first && ip[9] == TCP && transport + SHORTEST_HEADER <= length) {
        header = 4U * (frame[transport + 12] >> 4);
    }
    return transport + header <= length ? transport + header : transport;
}

static enum cfw_verdict judge(struct cfw_frame *frame, void *automaton)
{
    uint32_t start = payload_of(frame->data, frame->length);
    return automaton_finds(automaton, frame->data + start, frame->length - start) ? CFW_DROP
                                                                                  : CFW_PASS;
}

int main(int argc, char **argv)
{
    bool fold = argc > 1 && strcmp(argv[1], "--ignore-case") == 0;
    int first = fold ? 2 : 1;
    if (argc != first + 2) {
        errx(BAD_INPUT, "usage: chainfold-matcher [--ignore-case] PATTERNS SOCKET");
    }
    const char *socket = argv[first + 1];
    static struct automaton automaton;
    struct pattern *patterns = NULL;
    size_t count = patterns_read(argv[first], &patterns);
    if (!automaton_build(&automaton, patterns, count, fold)) {
        errx(BAD_INPUT, "there is no memory for %zu patterns; use fewer", count);
    }
    for (bool said = false;; usleep(RETRY_US)) {
        int error = cfw_serve(socket, judge, &automaton);
        if (error == EBUSY) {
            errx(BAD_INPUT, "another worker is attached to %s; end that one first", socket);
        }
        if (error == EPROTO) {
            errx(BAD_INPUT, "%s has no rings of version %d; use the matcher of that rewriter",
                 socket, CFW_VERSION);
        }
        if (error && error != ENOENT && error != ECONNREFUSED) {
            errx(BAD_INPUT, "cannot attach to %s: %s", socket, strerror(error));
        }
        if (error && !said) {
            warnx("waiting for a rewriter at %s", socket);
        }
        said = error != 0;
    }
}
