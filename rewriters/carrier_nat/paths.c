/* Says whether a change of the chain around a carrier NAT still leads a connection through it. */
#include "carrier_nat/carrier.h"
#include "datapath/flow/migration/migration.h"

/* Stands in for the peers of a mapping that has no record of them: 198.18.0.1, port 443. */
static const struct cf_endpoint ANY_PEER = {0xc6120001, 443};

static struct cf_trial try_entry(const struct cf_program *program, uint8_t entry,
                                 struct cf_key tuple)
{
    struct cf_passage passage = {.entry = entry, .legs = {{.in = tuple}}};
    return cf_try_request(program, &passage);
}

static bool reaches(struct cf_trial trial, uint16_t state, struct cf_key tuple)
{
    return trial.carrier && trial.carrier->state == state && cf_key_equal(trial.tuple, tuple);
}

/* An opaque function that is added or removed changes the port that it comes to the NAT by. */
static enum cf_fate fate_from_elsewhere(const struct cf_program *new,
                                        const struct cf_record *record, struct cf_key tuple)
{
    for (uint8_t entry = 0; entry < new->port_end; entry++) {
        if (new->entries[entry].to[0] &&
            reaches(try_entry(new, entry, tuple), cf_state_of(record), tuple)) {
            return CF_SURVIVES;
        }
    }
    return CF_ENDS_NEEDLESSLY;
}

/* `entry` is the new number of the port that it comes in by, as in `cf_succession`. */
static enum cf_fate fate_from(const struct cf_program *new, uint8_t entry,
                              const struct cf_record *record, struct cf_key tuple)
{
    if (entry == CF_PORT_GONE) {
        return fate_from_elsewhere(new, record, tuple);
    }
    struct cf_trial trial = try_entry(new, entry & CF_MAX_PORTS, tuple);
    if (reaches(trial, cf_state_of(record), tuple) || trial.outcome == CF_UNTOLD) {
        return CF_SURVIVES;
    }
    if (entry & CF_REWIRED) {
        return CF_ENDS_NEEDLESSLY;
    }
    if (trial.outcome != CF_STOPPED) {
        return fate_from_elsewhere(new, record, tuple);
    }
    /* A rule drops it.  That proves nothing if part of the packet was made up. */
    return record->kind == CF_CONNECTION ? CF_ENDS : CF_SURVIVES;
}

enum cf_fate cf_fate_of_path(const struct cf_succession *succession, const struct cf_record *record)
{
    const struct cf_program *old = succession->old->program;
    struct cf_key tuple = cf_part_of(record->keys[0], CF_CONNECTION, false);
    if (cf_key_proto(tuple) == CF_ICMP) {
        return CF_SURVIVES;
    }
    if (record->kind != CF_CONNECTION) {
        uint32_t known = record->kind == CF_PEER ? cf_own_end(tuple, true).address : 0;
        struct cf_endpoint peer = {known ? known : ANY_PEER.address, ANY_PEER.port};
        tuple = cf_with_own_end(tuple, true, peer);
    }
    /* A record does not say which port it came in by, so it has the best fate of those that it may
     * have come in by.  There are none if another NAT has rewritten it first. */
    bool is_traced = false;
    enum cf_fate best = CF_ENDS_NEEDLESSLY;
    for (uint8_t entry = 0; entry < old->port_end; entry++) {
        if (old->entries[entry].to[0] &&
            reaches(try_entry(old, entry, tuple), cf_state_of(record), tuple)) {
            enum cf_fate fate =
                fate_from(succession->new->program, succession->entries[entry], record, tuple);
            best = fate < best ? fate : best;
            is_traced = true;
        }
    }
    return is_traced ? best : CF_SURVIVES;
}
