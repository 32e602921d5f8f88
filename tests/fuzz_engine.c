/* Feeds mutated frames, tags and program files to the packet path, for the sanitizers to watch.
 * Each frame lies at the very end of its allocation, so that reading one byte too far is caught.
 * With an undamaged program, each burst must also fare on the fast path as on the general one.
 * Through an action with shards the fast path may overtake, so there that is asked of lone frames.
 * Run-time tables are edited between the bursts, and held to a naive model.
 *
 * usage: fuzz-engine PROGRAM ROUNDS SEED.  Prints how many packets got each verdict.
 */
#include <stdio.h>
#include <stdlib.h>

#include "actions/filter/states.h"
#include "carrier_nat/carrier.h"
#include "conntrack/connections.h"
#include "fuzz_frames.h"
#include "fuzz_tables.h"
#include "packet/fragment.h"
#include "packet/tag.h"

enum { FLOWS = 512, RECORDS = 128, MOST_PROGRAM = 1 << 24, ROOM = 2 * CF_TAG_BYTES };

enum { FORMAT_AT = 4, TABLE_COUNT_AT = 40 }; /* Offsets in a program file. */

struct frame {
    uint8_t bytes[ROOM + FUZZ_LONGEST];
    uint32_t start, length;
};

/* The fast path and the general one, each with state of its own. */
struct side {
    struct cf_engine engine;
    struct cf_neighbours neighbours;
    struct cf_fragments fragments;
    struct cf_burst burst;
    uint8_t *memory[CF_MAX_BURST];
    bool stamped[CF_MAX_BURST]; /* It has options, which may get the time of day. */
};

static uint64_t state;
static uint64_t verdicts[CF_UNDECIDED + 1];
static struct side sides[2];
static struct cf_state_ids names;
static struct cf_tables tables;
static uint32_t
    table_count; /* The run-time tables of the undamaged program, which have the first ids. */

const uint8_t fuzz_hosts[FUZZ_HOSTS][4] = {
    {10, 0, 0, 2}, {10, 0, 0, 3}, {198, 51, 100, 2}, {203, 0, 113, 1}};

static uint32_t below(uint32_t limit)
{
    state += 0x9e3779b97f4a7c15;
    return (uint32_t)(cf_mix(state, state ^ 0xd6e8feb86659fd93) % limit);
}

uint32_t fuzz_below(uint32_t limit)
{
    return below(limit);
}

/* Any tag, even one that does not fit. */
static void add_tag(struct frame *frame, const struct cf_program *program)
{
    struct cf_packet packet = {.data = frame->bytes + frame->start,
                               .program = program,
                               .node = &program->nodes[below(program->node_count)],
                               .entry = (uint8_t)below(program->port_end + 1)};
    uint32_t size = below(3) ? CF_TAG_BYTES : CF_VLAN_BYTES;
    if (size == CF_TAG_BYTES) {
        cf_tag_steer(&packet);
        packet.data[CF_LABEL + 2] &= (uint8_t)(below(4) ? ~(CF_LABEL_STEERED >> 8) : 0xff);
        packet.data[CF_LABEL + 2] |= (uint8_t)(below(4) ? 0 : below(4) * CF_ARP);
    } else {
        packet.data = cf_tag_exit(packet.data, packet.entry);
        packet.data[CF_IP] = CF_TAG_UNCLASSIFIED >> 8;
    }
    uint8_t *tag = packet.data + CF_ETH_TYPE + below(3);
    cf_store64(tag, cf_load64(tag) ^ (uint64_t)(below(8) == 0) << below(64));
    frame->start -= size;
    frame->length += size;
}

struct family {
    struct cf_sink sink;
    struct cf_engine *engine;
    uint32_t left;
};

static void finish(struct family *family, struct cf_packet *packet);

static void send_new(struct cf_sink *sink, const struct cf_packet *like, const struct cf_link *from,
                     const uint8_t *head, uint32_t head_length, const uint8_t *tail,
                     uint32_t tail_length)
{
    struct family *family = (struct family *)sink;
    if (from && family->left) {
        struct cf_packet packet = *like;
        uint8_t *memory = malloc((size_t)CF_TAG_BYTES + head_length + tail_length);
        family->left--;
        packet.data = memcpy(memory + CF_TAG_BYTES, head, head_length);
        packet.length = (uint16_t)(head_length + tail_length);
        memcpy(packet.data + head_length, tail, tail_length);
        cf_packet_parse(&packet, packet.program->plain);
        packet.node = from->to[packet.plain];
        cf_run_slow_path(family->engine, &packet);
        finish(family, &packet);
        free(memory);
    }
}

/* Does what a worker would with a packet that has its verdict. */
/* NOLINTNEXTLINE(misc-no-recursion): pieces may be split again. */
static void finish(struct family *family, struct cf_packet *packet)
{
    if (packet->verdict == CF_SPAWN && packet->node->kind != CF_NODE_SPLIT) {
        cf_spawn(family->engine, packet, &family->sink);
        return;
    }
    if (packet->verdict == CF_STEER) {
        cf_tag_steer(packet);
    }
    uint32_t done = 0;
    for (bool more = packet->verdict == CF_SPAWN; more;) {
        uint8_t *memory = malloc((size_t)CF_TAG_BYTES + packet->length);
        struct cf_packet piece = {.data = memory + CF_TAG_BYTES};
        more = cf_fragment(packet, &done, &piece);
        cf_run_slow_path(family->engine, &piece);
        finish(family, &piece);
        free(memory);
    }
}

static void run(struct side *side, const char *path, const struct frame *frames, uint32_t count)
{
    struct cf_burst *burst = &side->burst;
    for (uint32_t i = 0; i < count; i++) {
        side->memory[i] = malloc((size_t)CF_TAG_BYTES + frames[i].length);
        burst->frames[i] = side->memory[i] + CF_TAG_BYTES;
        burst->lengths[i] = frames[i].length;
        memcpy(burst->frames[i], frames[i].bytes + frames[i].start, frames[i].length);
    }
    burst->count = count;
    burst->found_count = 0;
    memset(burst->fates, 0, sizeof burst->fates);
    cf_engine_choose(path)(&side->engine, burst);
    CF_FOR_EACH (i, burst->fates[CF_STEER] | burst->fates[CF_SPAWN]) {
        finish(&(struct family){{send_new}, &side->engine, 100}, &burst->packets[i]);
    }
    cf_reject_held_syns(&side->engine, &(struct family){{send_new}, &side->engine, 100}.sink);
}

/* The fast path alone sets CF_LAST_WAS_NEWEST, and may leave CF_STEADY clear for the next packet.
 */
static uint64_t count_connection_differences(void)
{
    const struct cf_store *ours = &sides[0].engine.conntrack->store;
    const struct cf_store *theirs = &sides[1].engine.conntrack->store;
    uint64_t differences = ours->count != theirs->count;
    for (uint32_t n = 1; n <= ours->used; n++) {
        struct cf_record both[] = {ours->all[n], theirs->all[n]};
        both[0].flags |= CF_LAST_WAS_NEWEST | CF_STEADY;
        both[1].flags |= CF_LAST_WAS_NEWEST | CF_STEADY;
        differences += memcmp((uint8_t *)&both[0], (uint8_t *)&both[1], sizeof *both) != 0;
    }
    return differences;
}

static uint64_t count_differences(void)
{
    const struct cf_burst *fast = &sides[0].burst;
    const struct cf_burst *general = &sides[1].burst;
    uint64_t differences = memcmp(fast->fates, general->fates, sizeof fast->fates) != 0;
    for (uint32_t fate = CF_DROP_COUNT; fate < CF_FATES && !differences; fate++) {
        CF_FOR_EACH (i, fast->fates[fate]) {
            differences += fast->lengths[i] != general->lengths[i] ||
                           (!sides[0].stamped[i] &&
                            memcmp(fast->frames[i], general->frames[i], fast->lengths[i]) != 0);
        }
    }
    const struct cf_store *records[] = {&sides[0].engine.carrier->records,
                                        &sides[1].engine.carrier->records};
    differences += records[0]->count != records[1]->count;
    for (uint32_t n = 1; n <= records[0]->used; n++) {
        differences += records[0]->all[n].expires != records[1]->all[n].expires ||
                       records[0]->all[n].phase != records[1]->all[n].phase;
    }
    /* Within a burst, the fast path may see one flow's TCP flags in another order. */
    for (uint32_t n = 1; n <= FLOWS; n++) {
        struct cf_record *ours = &sides[0].engine.flows.all[n];
        const struct cf_record *theirs = &sides[1].engine.flows.all[n];
        if (cf_key_proto(ours->keys[0]) == CF_TCP) {
            ours->phase = theirs->phase;
            ours->expires = theirs->expires;
        }
        differences +=
            !cf_key_equal(ours->keys[1], theirs->keys[1]) || ours->expires != theirs->expires;
    }
    return differences + count_connection_differences();
}

static bool has_services_with_shards(const struct cf_program *program)
{
    bool found = false;
    for (uint32_t n = 0; n < program->node_count; n++) {
        found |= program->nodes[n].kind == CF_NODE_INVOKE && program->nodes[n].sharded;
    }
    return found;
}

/* Empties the journal, or now and then makes it look full. */
static void tend_journal(struct cf_journal *journal, bool full)
{
    journal->taken = journal->added - (full ? CF_JOURNAL_SIZE : 0);
}

/* Returns how often the two paths differed. */
static uint64_t try_bursts(struct cf_program *program, uint32_t bursts, bool compare)
{
    static struct frame frames[CF_MAX_BURST];
    struct cf_catalog catalog = {.version = program->serial};
    cf_catalog_fill(&catalog, &program, 1);
    struct cf_step_states *steps[2];
    for (int n = 0; n < 2; n++) {
        if (cf_step_states_make(&steps[n], &program, 1, NULL, 1)) {
            abort();
        }
    }
    uint64_t differences = 0;
    uint32_t lone = compare && has_services_with_shards(program) ? 10 * bursts : 0;
    for (bursts += lone; bursts > 0; bursts--) {
        compare &= !lone || bursts > lone / 10;
        if (table_count && below(16) == 0) {
            differences += fuzz_edit_table(&tables, table_count, program);
        }
        uint32_t count = lone && compare ? 1 : 1 + below(CF_MAX_BURST);
        uint32_t port = below(3) || !program->node_count ? below(program->port_end + 1) : CF_TAGGED;
        for (uint32_t i = 0; i < count; i++) {
            frames[i].start = ROOM;
            frames[i].length = fuzz_frame(frames[i].bytes + ROOM, program->trackers);
            sides[0].stamped[i] = frames[i].bytes[ROOM + CF_IP] != 0x45;
            if (port == CF_TAGGED) {
                add_tag(&frames[i], program);
            }
        }
        cf_shard_set owned = below(count > 1 ? 16 : 512) ? ~(cf_shard_set)0 : state;
        uint32_t now = sides[0].engine.now + below(count > 1 ? 32 : 4);
        bool log_is_full = below(16) == 0;
        const char *paths[] = {below(2) ? NULL : "portable", "general"};
        for (int n = 0; n < 2; n++) {
            struct cf_engine *engine = &sides[n].engine;
            engine->catalog = &catalog;
            engine->tables = &tables;
            if (engine->flows.version != catalog.version) {
                cf_flows_follow(engine);
            }
            engine->neighbours = &sides[n].neighbours;
            engine->fragments = &sides[n].fragments;
            engine->kept = engine->owned = owned;
            engine->now = now;
            engine->step_ns = now * (UINT64_C(1000000000) / CF_TICKS_PER_SECOND);
            catalog.steps = steps[n];
            sides[n].burst.port = port;
            if (cf_store_sweep(&engine->flows, 8, now)) {
                cf_expire_fragments(engine);
            }
            tend_journal(&engine->carrier->journal, log_is_full);
            cf_carrier_follow(engine);
            struct cf_store *records = &engine->carrier->records;
            cf_store_sweep(records, records->rechecking ? UINT32_MAX : 8, now);
            cf_conntrack_follow(engine);
            if (cf_store_sweep(&engine->conntrack->store, 8, now)) {
                cf_expire_gathered(engine);
            }
            run(&sides[n], paths[n], frames, count);
        }
        differences += compare ? count_differences() : 0;
        for (uint32_t fate = 0; fate < CF_FATES; fate++) {
            verdicts[fate < CF_EXIT ? fate : CF_SEND] +=
                (uint64_t)__builtin_popcountll(sides[0].burst.fates[fate]);
        }
        for (uint32_t i = 0; i < 2 * count; i++) {
            free(sides[i % 2].memory[i / 2]);
        }
    }
    cf_step_states_free(steps[0]);
    cf_step_states_free(steps[1]);
    return differences;
}

/* With no program, no connection may stay, nor any count of one.  Returns what is left, and starts
 * afresh. */
static uint64_t end_connections(struct cf_engine *engine)
{
    const struct cf_conntrack *conntrack = engine->conntrack;
    uint64_t left = 0;
    if (conntrack) {
        cf_conntrack_follow(engine);
        cf_store_sweep(&engine->conntrack->store, UINT32_MAX, engine->now);
        cf_expire_gathered(engine);
        left =
            conntrack->store.count + conntrack->gathering[0].count + conntrack->gathering[1].count;
        for (uint64_t i = 0; i < conntrack->hosts.slot_count; i++) {
            left += conntrack->hosts.slots[i] != 0;
        }
        for (int table = 0; table < CF_MAX_TABLES; table++) {
            left += conntrack->unconfirmed[table][0] + conntrack->unconfirmed[table][1];
        }
    }
    cf_conntrack_destroy(engine->conntrack);
    engine->conntrack = cf_conntrack_create(engine, FLOWS, 1);
    return left + !engine->conntrack;
}

/* With no program, nothing may keep a record alive for long.  Returns what is left, and starts
 * afresh. */
static uint64_t end_records(struct cf_engine *engine)
{
    uint64_t left = 0;
    static const struct cf_catalog empty = {.version = UINT64_MAX};
    engine->catalog = &empty;
    for (int pass = 0; pass < 12 && engine->carrier; pass++) {
        tend_journal(&engine->carrier->journal, false);
        cf_carrier_follow(engine);
        cf_store_sweep(&engine->carrier->records, UINT32_MAX, engine->now);
        left = engine->carrier->records.count;
        engine->now += pass % 4 == 3 ? 1U << 30 : 0; /* Parents may end a pass later. */
    }
    for (int state_id = 0; state_id < CF_MAX_TABLES && engine->carrier; state_id++) {
        const uint64_t *ports = engine->carrier->ports[state_id];
        left += engine->carrier->held_ports[state_id] + ports[0] + ports[1] + ports[2];
    }
    cf_carrier_destroy(engine->carrier);
    engine->carrier = cf_carrier_create(engine, RECORDS, 1);
    memset(engine->error_buckets, 0, sizeof engine->error_buckets);
    return left + !engine->carrier + end_connections(engine);
}

/* Every flow must be indexed under both of its keys, so expiry must empty the index.  Returns what
 * is left, and starts afresh. */
static uint64_t expire_all(struct cf_engine *engine)
{
    struct cf_store *flows = &engine->flows;
    cf_store_sweep(flows, UINT32_MAX, engine->now);
    for (uint32_t i = 1; i <= flows->used; i++) {
        flows->all[i].expires = engine->now - 1;
    }
    cf_store_sweep(flows, UINT32_MAX, engine->now);
    uint64_t left = flows->count + engine->napt.bitmaps.used + flows->reservations.reserved -
                    flows->reservations.unused;
    for (uint64_t i = 0; i < engine->napt.hosts.tally.slot_count; i++) {
        left += engine->napt.hosts.tally.slots[i] != 0;
    }
    for (uint32_t i = 0; i < flows->index.count; i++) {
        left += flows->index.buckets[i].overflows +
                (cf_bucket_matches(&flows->index.buckets[i], 0) != 0xff);
    }
    cf_store_destroy(flows);
    memset(engine->round_robin, 0, sizeof engine->round_robin);
    return left + !cf_flows_init(engine, FLOWS, 1) + end_records(engine);
}

int main(int argc, char **argv)
{
    static uint8_t data[MOST_PROGRAM];
    FILE *file = argc == 4 ? fopen(argv[1], "rb") : NULL;
    size_t size = file ? fread(data, 1, sizeof data, file) : 0;
    if (size == 0 || fclose(file) != 0 || !cf_flows_init(&sides[0].engine, FLOWS, 1) ||
        !cf_flows_init(&sides[1].engine, FLOWS, 1)) {
        (void)fputs("usage: fuzz-engine PROGRAM ROUNDS SEED\n", stderr);
        return 2;
    }
    state = strtoull(argv[3], NULL, 10);
    const struct cf_allocation allocation = {.capacity = UINT32_MAX};
    const char *error = NULL;
    cf_program_free(cf_program_load(data, size, &allocation, &names, &error));
    table_count = cf_load32(data + FORMAT_AT) == 2 ? cf_load32(data + TABLE_COUNT_AT) : 0;
    unsigned long long refused = 0;
    unsigned long long left = end_records(&sides[0].engine) + end_records(&sides[1].engine);
    unsigned long long differences = 0;
    for (uint64_t round = strtoull(argv[2], NULL, 10); round > 0; round--) {
        bool damaged = round % 16 != 0;
        uint32_t at = below((uint32_t)size);
        uint8_t flip = (uint8_t)(damaged << below(8));
        data[at] ^= flip;
        struct cf_program *program = cf_program_load(data, damaged && below(8) == 0 ? at : size,
                                                     &allocation, &names, &error);
        data[at] ^= flip;
        refused += program == NULL;
        if (!damaged) {
            sides[0].neighbours = sides[1].neighbours;
            memset(&sides[0].fragments, 0, offsetof(struct cf_fragments, frames));
            memset(&sides[1].fragments, 0, offsetof(struct cf_fragments, frames));
            sides[0].engine.icmp_ip_id = sides[1].engine.icmp_ip_id;
            left += expire_all(&sides[0].engine) + expire_all(&sides[1].engine);
        }
        if (program) {
            differences += try_bursts(program, damaged ? 6 : 400, !damaged);
        }
        cf_program_free(program);
    }
    for (uint32_t id = 0; id < table_count; id++) {
        cf_table_free(tables.by_id[id], NULL);
    }
#define CF_PRINT(name, text) printf(text " %llu\n", (unsigned long long)verdicts[CF_DROP_##name]);
    CF_DROPS(CF_PRINT)
    printf("sent %llu\nsplit %llu\nsteered %llu\nrefused %llu\nleft %llu\ndifferences %llu\n",
           (unsigned long long)verdicts[CF_SEND], (unsigned long long)verdicts[CF_SPAWN],
           (unsigned long long)verdicts[CF_STEER], refused, left, differences);
    return left || differences;
}
