#include "datapath/flow/reservations.h"

/* Those that the controller has divided the chain's share among. */
static uint32_t count_flow_tables(const struct cf_program *program)
{
    bool seen[CF_MAX_TABLES] = {0};
    uint32_t count = 0;
    for (uint32_t n = 0; n < program->mapping_count; n++) {
        const struct cf_nat_rule *mapping = &program->mappings[n];
        if (mapping->looked_up && !seen[mapping->table]) {
            seen[mapping->table] = true;
            count++;
        }
    }
    return count;
}

uint32_t cf_promised_to(const struct cf_program *program, enum cf_store_kind store)
{
    if (program->allocation.capacity == UINT32_MAX) {
        return 0;
    }
    uint64_t tables = store == CF_STORE_FLOWS ? count_flow_tables(program) : program->config_count;
    uint64_t promised = tables * program->allocation.capacity;
    return promised < UINT32_MAX ? (uint32_t)promised : UINT32_MAX;
}

/* A chain's two generations have one account.  `*count` is the number of the last that is open. */
static uint16_t account_for(struct cf_room *room, uint32_t chain, uint16_t *count)
{
    for (uint16_t n = 1; n <= *count; n++) {
        if (room->accounts[n].chain == chain) {
            return n;
        }
    }
    room->accounts[++*count].chain = chain;
    return *count;
}

void cf_room_plan(struct cf_room *room, const struct cf_catalog *catalog, enum cf_store_kind store,
                  const uint32_t *sizes)
{
    uint16_t count = 0;
    memset(room, 0, sizeof *room);
    for (uint32_t origin = 0; origin < CF_ORIGINS; origin++) {
        const struct cf_program *program = catalog->by_origin[origin];
        if (!program || program->allocation.capacity == UINT32_MAX ||
            (origin && program == catalog->by_origin[origin - 1])) {
            continue;
        }
        uint16_t number = account_for(room, program->allocation.chain, &count);
        struct cf_promise *account = &room->accounts[number];
        uint32_t promised = cf_promised_to(program, store);
        account->promised = promised > account->promised ? promised : account->promised;
        for (uint32_t n = 0; n < program->table_count; n++) {
            room->account_of[program->tables[n]] = number;
        }
    }
    for (uint32_t table = 0; table < CF_MAX_TABLES; table++) {
        room->accounts[room->account_of[table]].held += sizes[table];
    }
    for (uint32_t n = 1; n <= count; n++) {
        room->promised += room->accounts[n].promised;
        room->owed += cf_promise_unused(&room->accounts[n]);
    }
}
