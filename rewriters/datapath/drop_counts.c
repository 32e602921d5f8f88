#include "datapath/drop_counts.h"

static void count(struct cf_drop_counts *counts, uint32_t address, uint8_t entry, uint8_t reason,
                  uint32_t now)
{
    struct cf_drop_counter *counter = cf_drop_counter_for(counts, address, reason);
    if (!cf_counts_drops_of(counter, address, reason, now) || counter->entry != entry) {
        *counter = (struct cf_drop_counter){address, entry, reason, .first = now};
    }
    if (counter->packets < UINT32_MAX) {
        counter->packets++;
    }
    counter->last = now;
}

void cf_note_drop(struct cf_drop_counts *counts, const struct cf_packet *packet,
                  enum cf_verdict reason, uint32_t now)
{
    if (reason == CF_DROP_CHAIN || reason == CF_DROP_NO_FLOW || reason == CF_DROP_TTL ||
        packet->depth == CF_NOT_IP) {
        return;
    }
    count(counts, (uint32_t)packet->key.addresses, packet->entry, (uint8_t)reason, now);
    if (reason == CF_DROP_NO_NEIGHBOUR) { /* The silent neighbour may be the destination itself. */
        count(counts, (uint32_t)(packet->key.addresses >> 32), packet->entry, (uint8_t)reason, now);
    }
}
