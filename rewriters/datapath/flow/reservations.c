#include "datapath/flow/reservations.h"

/* Finds or opens a chain's account, which its two generations share.  `*count` is the number of
 * the last account that is open. */
static uint16_t account_for(struct cf_reservations *reservations, uint32_t chain, uint16_t *count)
{
    for (uint16_t n = 1; n <= *count; n++) {
        if (reservations->accounts[n].chain == chain) {
            return n;
        }
    }
    reservations->accounts[++*count].chain = chain;
    return *count;
}

void cf_reservations_plan(struct cf_reservations *reservations, const struct cf_catalog *catalog,
                          const uint32_t *table_sizes,
                          uint32_t (*count_tables)(const struct cf_program *))
{
    uint16_t count = 0;
    memset(reservations, 0, sizeof *reservations);
    for (uint32_t origin = 0; origin < CF_ORIGINS; origin++) {
        const struct cf_program *program = catalog->by_origin[origin];
        if (!program || program->allocation.capacity == UINT32_MAX ||
            (origin && program == catalog->by_origin[origin - 1])) {
            continue;
        }
        uint16_t number = account_for(reservations, program->allocation.chain, &count);
        struct cf_reservation *account = &reservations->accounts[number];
        uint64_t share = (uint64_t)count_tables(program) * program->allocation.capacity;
        if (share > account->reserved) {
            account->reserved = share < UINT32_MAX ? (uint32_t)share : UINT32_MAX;
        }
        for (uint32_t n = 0; n < program->table_count; n++) {
            reservations->account_of[program->tables[n]] = number;
        }
    }
    for (uint32_t table = 0; table < CF_MAX_TABLES; table++) {
        reservations->accounts[reservations->account_of[table]].held += table_sizes[table];
    }
    for (uint32_t n = 1; n <= count; n++) {
        reservations->reserved += reservations->accounts[n].reserved;
        reservations->unused += cf_reservation_unused(&reservations->accounts[n]);
    }
}
