/* Keeps the room that chains have been promised in one of a core's two stores: its flows, or its
 * carrier NATs' records.
 *
 * A chain with a share has an account.  What it has not yet used of its share is owed to it, and
 * nothing else may take that.  Nothing is evicted: if the store is too full when a share is given,
 * the room of other chains' entries goes to the share as they end.
 */
#pragma once

#include "datapath/catalog.h"

enum cf_store_kind { CF_STORE_FLOWS, CF_STORE_RECORDS };

struct cf_promise {
    uint32_t chain, promised, held;
};

struct cf_room {
    uint64_t promised, owed; /* Over all accounts. */
    /* By state table.  Account 0 is promised nothing, and stands for all chains with no share. */
    uint16_t account_of[CF_MAX_TABLES];
    struct cf_promise accounts[CF_ORIGINS + 1];
};

/* How many entries of this store the program's share promises it on each core. */
uint32_t cf_promised_to(const struct cf_program *program, enum cf_store_kind store);

/* Opens the accounts afresh for a new catalog.  `sizes` has the entries of each state table. */
void cf_room_plan(struct cf_room *room, const struct cf_catalog *catalog, enum cf_store_kind store,
                  const uint32_t *sizes);

CF_INLINE uint32_t cf_promise_unused(const struct cf_promise *account)
{
    return account->held < account->promised ? account->promised - account->held : 0;
}

/* Notes that a table has gained an entry (1) or lost one (-1). */
CF_INLINE void cf_room_count(struct cf_room *room, uint32_t table, int change)
{
    if (room->promised) {
        struct cf_promise *account = &room->accounts[room->account_of[table]];
        room->owed -= cf_promise_unused(account);
        account->held += (uint32_t)change;
        room->owed += cf_promise_unused(account);
    }
}

/* Whether a table may take `wanted` of the `vacant` entries, and leave other chains their due.
 * This is the test for state that comes from another rewriter, which may pass its chain's share. */
CF_INLINE bool cf_room_can_spare(const struct cf_room *room, uint32_t table, uint32_t vacant,
                                 uint32_t wanted)
{
    if (vacant < wanted || !room->promised) {
        return vacant >= wanted;
    }
    uint32_t own = cf_promise_unused(&room->accounts[room->account_of[table]]);
    return wanted <= own || vacant - wanted >= room->owed - own;
}

/* The same for new state, which must also be within its own chain's share. */
CF_INLINE bool cf_room_allows(const struct cf_room *room, uint32_t table, uint32_t vacant,
                              uint32_t wanted)
{
    if (!room->promised) {
        return vacant >= wanted;
    }
    const struct cf_promise *account = &room->accounts[room->account_of[table]];
    bool used_up = account->promised && account->held >= account->promised;
    return !used_up && cf_room_can_spare(room, table, vacant, wanted);
}

/* The most entries that a table could have in a store of `capacity`. */
CF_INLINE uint32_t cf_room_most(const struct cf_room *room, uint32_t table, uint32_t capacity)
{
    uint32_t own = room->accounts[room->account_of[table]].promised;
    if (own) {
        return own < capacity ? own : capacity;
    }
    return room->promised < capacity ? capacity - (uint32_t)room->promised : 0;
}
