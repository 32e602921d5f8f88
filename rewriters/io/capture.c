#include "io/capture.h"

#include <time.h>

#include "packet/tag.h"

static void copy_frame(struct cf_snapshot *snapshot, const uint8_t *frame, uint32_t length)
{
    snapshot->length = length;
    memcpy(snapshot->bytes, frame, length < CF_SNAPSHOT ? length : CF_SNAPSHOT);
}

static bool has_address(const uint8_t *frame, uint32_t length, uint32_t address)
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

static void record(struct cf_capture *capture, const struct cf_snapshot *before,
                   const uint8_t *frame, uint32_t length, uint32_t fate, uint32_t entry)
{
    if (capture->count < capture->room) {
        struct cf_captured *captured = &capture->seen[capture->count];
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        captured->microseconds = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
        captured->fate = fate;
        captured->entry = entry;
        captured->before = before ? *before : (struct cf_snapshot){0};
        copy_frame(&captured->after, frame, length);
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
        copy_frame(&capture->arrived[i], burst->frames[i], burst->lengths[i]);
    }
}

void cf_capture_fates(struct cf_capture *capture, const struct cf_burst *burst)
{
    for (uint32_t n = 0; n < burst->found_count; n++) {
        CF_FOR_EACH (i, burst->fates[burst->found[n]]) {
            const struct cf_snapshot *before = &capture->arrived[i];
            if (has_address(before->bytes, before->length, capture->address) ||
                has_address(burst->frames[i], burst->lengths[i], capture->address)) {
                record(capture, before, burst->frames[i], burst->lengths[i], burst->found[n],
                       entry_of(before, burst));
            }
        }
    }
}

void cf_capture_spawned(struct cf_capture *capture, const struct cf_packet *packet,
                        const struct cf_snapshot *parent)
{
    if (packet->verdict != CF_SPAWN &&
        (has_address(packet->data, packet->length, capture->address) ||
         (parent && has_address(parent->bytes, parent->length, capture->address)))) {
        record(capture, NULL, packet->data, packet->length,
               packet->verdict == CF_SEND ? (uint32_t)CF_EXIT + packet->to : packet->verdict,
               packet->entry);
    }
}
