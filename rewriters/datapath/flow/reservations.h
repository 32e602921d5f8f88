/* Reserves records of one store for the chains that have a share of it.
 *
 * Each such chain has an account, and no other chain may take the part of its share that it has not
 * used yet.  Nothing is evicted: if the store is too full when a share is given, other chains'
 * records go to that share as they end.
 */
#pragma once

#include "datapath/catalog.h"

struct cf_reservation {
    uint32_t chain, reserved, held;
};

struct cf_reservations {
    uint64_t reserved, unused; /* Sums over all accounts. */
    /* By state table.  Account 0 reserves nothing, and stands for all chains with no share. */
    uint16_t account_of[CF_MAX_TABLES];
    struct cf_reservation accounts[CF_ORIGINS + 1];
};

/* Opens the accounts afresh for a new catalog.  `table_sizes` has each state table's records.
 * `count_tables` says how many of a program's tables are in this store; each of those reserves the
 * capacity of the program's allocation. */
void cf_reservations_plan(struct cf_reservations *reservations, const struct cf_catalog *catalog,
                          const uint32_t *table_sizes,
                          uint32_t (*count_tables)(const struct cf_program *));

CF_INLINE const struct cf_reservation *cf_reservation_of(const struct cf_reservations *reservations,
                                                         uint32_t table)
{
    return &reservations->accounts[reservations->account_of[table]];
}

CF_INLINE uint32_t cf_reservation_unused(const struct cf_reservation *account)
{
    return account->held < account->reserved ? account->reserved - account->held : 0;
}

/* Notes that a table has gained a record (1) or lost one (-1). */
CF_INLINE void cf_reservations_count(struct cf_reservations *reservations, uint32_t table,
                                     int change)
{
    if (reservations->reserved) {
        struct cf_reservation *account = &reservations->accounts[reservations->account_of[table]];
        reservations->unused -= cf_reservation_unused(account);
        account->held += (uint32_t)change;
        reservations->unused += cf_reservation_unused(account);
    }
}
