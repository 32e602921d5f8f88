/* Folds a firewall and a NAT into one search.
 *
 * Whichever of the two a packet meets first finds its record in the hash index.  That record's
 * number gives the other's, through a link that the connection's first packets have left.  A link
 * is only a guess, like a mark in the index: the key is still compared, so no removal has to mend
 * one.
 */
#pragma once

#include "conntrack/connections.h"
#include "datapath/flow/batch.h"

/* Whether the frames have all just found their connections, so that the NAT need not search. */
CF_INLINE bool cf_are_tracked(const struct cf_burst *burst, cf_set set)
{
    return !(set & ~burst->tracked);
}

/* Like cf_batch_guess, for such frames. */
CF_INLINE cf_set cf_batch_follow_links(struct cf_batch *batch, const struct cf_store *store,
                                       const struct cf_engine *engine, const struct cf_burst *burst)
{
    uint32_t *links = engine->conntrack->translations;
    struct cf_record *all = store->all;
    cf_set missed = 0;
    size_t n = 0;
    CF_FOR_EACH (i, batch->members) {
        uint32_t *link = &links[burst->connections[i]];
        if (CF_UNLIKELY(*link - 1 >= store->capacity)) { /* It is 0, or is for another store. */
            *link = cf_number_of(store, cf_store_find(store, cf_batch_key(batch, n)));
            missed |= (cf_set) !*link << n;
        }
        batch->records[n] = &all[*link];
        __builtin_prefetch(batch->records[n++], 1);
    }
    for (; n < batch->padded_count; n++) {
        batch->records[n] = all;
    }
    return missed;
}

/* After a NAT's lookup in a program that tracks connections.  `done` are the frames that it has
 * translated.  The others' links may be wrong, and are forgotten. */
CF_INLINE void cf_note_translations(const struct cf_batch *batch, const struct cf_store *store,
                                    const struct cf_engine *engine, struct cf_burst *burst,
                                    cf_set done)
{
    CF_FOR_EACH (i, batch->members & burst->tracked & ~done) {
        engine->conntrack->translations[burst->connections[i]] = 0;
    }
    if (cf_are_tracked(burst, batch->members)) {
        burst->tracked &= ~batch->members;
        return;
    }
    uint32_t first = store == &engine->flows ? 0 : engine->conntrack->store.capacity + 1;
    size_t n = 0;
    CF_FOR_EACH (i, batch->members) {
        burst->translations[i] = first + (uint32_t)(batch->records[n++] - store->all);
        __builtin_prefetch(&engine->conntrack->connections[burst->translations[i]]);
    }
    burst->translated |= done;
}
