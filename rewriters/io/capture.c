#include "io/capture.h"

#include <inttypes.h>
#include <stdlib.h>

#include "control/commands.h"
#include "packet/tag.h"

enum { MOST_SIGHTINGS = 100000 };

static void take(struct cf_snapshot *snapshot, const uint8_t *frame, uint32_t length)
{
    snapshot->length = length;
    memcpy(snapshot->bytes, frame, RTE_MIN(length, (uint32_t)CF_SNAPSHOT));
}

static bool shows(const uint8_t *frame, uint32_t length, uint32_t address)
{
    if (length < CF_IP_OPTIONS) {
        return false;
    }
    uint32_t tags = 0;
    if (cf_load_be16(frame + CF_ETH_TYPE) == CF_ETH_VLAN) {
        tags = cf_load_be16(frame + CF_IP + 2) == CF_ETH_MPLS ? CF_TAG_BYTES : CF_VLAN_BYTES;
    }
    const uint8_t *addresses = frame + tags + CF_IP_ADDRESSES;
    return length >= tags + CF_IP_OPTIONS && frame[tags + CF_IP] >> 4 == 4 &&
           (cf_load32(addresses) == address || cf_load32(addresses + 4) == address);
}

static void note(struct cf_capture *capture, const struct cf_snapshot *before, const uint8_t *frame,
                 uint32_t length, uint32_t fate, uint32_t entry)
{
    if (capture->count < capture->room) {
        struct cf_sighting *sighting = &capture->seen[capture->count];
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        sighting->microseconds = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
        sighting->fate = fate;
        sighting->entry = entry;
        sighting->before = before ? *before : (struct cf_snapshot){0};
        take(&sighting->after, frame, length);
        capture->count++;
    }
}

static uint32_t entry_of(const struct cf_snapshot *snapshot, const struct cf_burst *burst)
{
    bool labelled = cf_tagged_shard(snapshot->bytes, snapshot->length) < CF_SHARDS;
    uint32_t origin = snapshot->bytes[labelled ? CF_LABEL : CF_IP + 1];
    return burst->port == CF_TAGGED ? origin & CF_MAX_PORTS : burst->port;
}

void cf_capture_arrivals(struct cf_capture *capture, const struct cf_burst *burst)
{
    for (uint32_t i = 0; i < burst->count; i++) {
        take(&capture->arrived[i], burst->frames[i], burst->lengths[i]);
    }
}

void cf_capture_fates(struct cf_capture *capture, const struct cf_burst *burst)
{
    for (uint32_t n = 0; n < burst->found_count; n++) {
        CF_FOR_EACH (i, burst->fates[burst->found[n]]) {
            const struct cf_snapshot *before = &capture->arrived[i];
            if (shows(before->bytes, before->length, capture->address) ||
                shows(burst->frames[i], burst->lengths[i], capture->address)) {
                note(capture, before, burst->frames[i], burst->lengths[i], burst->found[n],
                     entry_of(before, burst));
            }
        }
    }
}

void cf_capture_offspring(struct cf_capture *capture, const struct cf_packet *packet,
                          const struct cf_snapshot *parent)
{
    if (packet->verdict != CF_SPAWN &&
        (shows(packet->data, packet->length, capture->address) ||
         (parent && shows(parent->bytes, parent->length, capture->address)))) {
        note(capture, NULL, packet->data, packet->length,
             packet->verdict == CF_SEND ? (uint32_t)CF_EXIT + packet->to : packet->verdict,
             packet->entry);
    }
}

static void print_snapshot(FILE *out, const char *name, const struct cf_snapshot *snapshot)
{
    (void)fprintf(out, ",\"%s\":{\"length\":%u,\"frame\":\"", name, snapshot->length);
    for (uint32_t i = 0; i < RTE_MIN(snapshot->length, (uint32_t)CF_SNAPSHOT); i++) {
        (void)fprintf(out, "%02x", snapshot->bytes[i]);
    }
    (void)fputs("\"}", out);
}

static void print_sighting(FILE *out, const struct cf_sighting *sighting)
{
    uint32_t fate = sighting->fate;
    (void)fprintf(out, ",{\"microseconds\":%" PRIu64 ",\"entry\":%u", sighting->microseconds,
                  sighting->entry);
    if (fate >= CF_EXIT) {
        (void)fprintf(out, ",\"exit\":%u", fate - CF_EXIT);
    } else if (fate < CF_DROP_COUNT) {
        (void)fprintf(out, ",\"drop\":\"%s\"", cf_drop_names[fate]);
    } else {
        (void)fprintf(out, ",\"onward\":\"%s\"", fate == CF_STEER ? "shard" : "service");
    }
    print_snapshot(out, "before", &sighting->before);
    print_snapshot(out, "after", &sighting->after);
    (void)fputc('}', out);
}

/* Hands over what the last capture saw, and starts another unless it is given no room. */
const char *cf_capture(const struct cf_request *request)
{
    struct cf_rewriter *rewriter = request->rewriter;
    uint32_t room = request->numbers[1];
    struct cf_capture *old[CF_MAX_WORKERS] = {0};
    const char *error = NULL;
    if (request->count != 2 || room > MOST_SIGHTINGS) {
        return "capture takes an address, and up to 100000 frames for each core";
    }
    for (uint32_t i = 0; i < rewriter->worker_count; i++) {
        struct cf_capture *capture =
            room ? calloc(1, sizeof *capture + room * sizeof *capture->seen) : NULL;
        if (capture) {
            capture->address = __builtin_bswap32(request->numbers[0]);
            capture->room = room;
        }
        error = room && !capture ? CF_NO_MEMORY : error;
        old[i] = atomic_exchange(&rewriter->workers[i]->wanted_capture, capture);
    }
    cf_await_new_rounds(rewriter);
    for (uint32_t i = 0; i < rewriter->worker_count && !rewriter->stopping; i++) {
        for (uint32_t n = 0; old[i] && n < old[i]->count; n++) {
            print_sighting(request->found, &old[i]->seen[n]);
        }
        free(old[i]);
    }
    return error;
}
