/* The fast path.  Plain frames that are at the same node of the program move on as one set.
 *
 * It makes no flow and acts on no miss.  Such frames are left to the slow path, which takes them
 * afterwards, in order.  That is as if all had gone in order, because renewing one flow and making
 * another commute, unless the new one evicts the old.
 */
#include "actions/table.h"
#include "datapath/classifier/lookup_burst.h"
#include "datapath/flow/lookup_burst.h"
#include "packet/tag.h"

enum { SHORTEST = CF_IP_OPTIONS + 20 }; /* Long enough for TCP, and shorter than any on a wire. */

enum { MAX_ACTIONS = 8 };

struct group {
    cf_set set;
    const struct cf_node *node;
    const struct cf_program *program;
    uint8_t entry, actions_done;
    bool translated;
    bool routed; /* The burst has the frames' next hops. */
};

/* The state of one burst.  Groups share no frame, so there are never more groups than frames. */
struct run {
    struct cf_engine *engine;
    struct cf_burst *burst;
    cf_set unread, under_way; /* Left to the slow path: as they arrived, or part of the way. */
    uint32_t waiting_count, lookup_count;
    struct group waiting[CF_MAX_BURST];
    struct group lookups[CF_MAX_BURST];
    struct cf_guesses guesses;
    uint32_t values[CF_MAX_BURST]; /* Labels, outcomes or next nodes, to divide a set by. */
};

/* What a frame's first 32 bytes must be. */
struct pattern {
    uint8_t mask[sizeof(cf_block)], value[sizeof(cf_block)];
};

static const struct pattern PLAIN = {
    .mask = {1, [CF_ETH_TYPE] = 0xff, 0xff, 0xff, [CF_IP_FRAGMENT] = 0x3f, 0xff},
    .value = {[CF_ETH_TYPE] = 0x08, 0x00, 0x45},
};

/* A plain frame under a shard's VLAN tag, with a label that no rewriter has steered. */
static const struct pattern PLAIN_WITH_CLASS = {
    .mask = {1, [CF_ETH_TYPE] = 0xff, 0xff, 0x0f, 0, 0xff, 0xff, 0, 0, CF_LABEL_STEERED >> 8, 0,
             0xff, [CF_IP_FRAGMENT + CF_TAG_BYTES] = 0x3f, 0xff},
    .value = {[CF_ETH_TYPE] = 0x81, 0, CF_TAG_SHARD >> 8, 0, 0x88, 0x47, 0, 0, 0, 0, 0x45},
};

/* A plain frame under the tag that says that the switch has not classified it. */
static const struct pattern PLAIN_UNCLASSIFIED = {
    .mask = {1, [CF_ETH_TYPE] = 0xff, 0xff, 0x0f, 0, 0xff, 0xff, 0xff,
             [CF_IP_FRAGMENT + CF_VLAN_BYTES] = 0x3f, 0xff},
    .value = {[CF_ETH_TYPE] = 0x81, 0, CF_TAG_UNCLASSIFIED >> 8, 0, 0x08, 0, 0x45},
};

CF_INLINE bool fits(const uint8_t *frame, const struct pattern *pattern)
{
    cf_block bytes;
    cf_block mask;
    cf_block value;
    memcpy(&bytes, frame, sizeof bytes);
    memcpy(&mask, pattern->mask, sizeof mask);
    memcpy(&value, pattern->value, sizeof value);
#ifdef CF_AVX2
    return _mm256_testz_si256((__m256i)(bytes ^ value), (__m256i)mask);
#else
    bytes = (bytes ^ value) & mask;
    return (bytes[0] | bytes[1] | bytes[2] | bytes[3]) == 0;
#endif
}

CF_INLINE void push(struct run *run, struct group group, cf_set set, const struct cf_node *node)
{
    group.set = set;
    group.node = node;
    if (set) {
        run->waiting[run->waiting_count++] = group;
    }
}

static void leave_to_slow_path(struct run *run, const struct group *group, cf_set set)
{
    run->under_way |= set;
    CF_FOR_EACH (i, set) {
        struct cf_packet *packet = &run->burst->packets[i];
        packet->node = group->node;
        packet->program = group->program;
        packet->entry = group->entry;
        packet->steered = group->translated;
        packet->next_hop = group->routed ? run->burst->next_hops[i] : 0;
    }
}

CF_INLINE void enter(struct run *run)
{
    const struct cf_burst *burst = run->burst;
    const struct cf_program *program = run->engine->catalog->current;
    const struct cf_node *node = program ? program->entries[burst->port].to[true] : NULL;
    if (!node || program->plain.longest < SHORTEST) {
        return;
    }
    uint32_t spread = program->plain.longest - SHORTEST;
    bool ip_valid = program->plain.ip_valid;
    cf_set exceptions = 0;
    for (size_t i = 0; i < burst->count; i++) {
        if (CF_UNLIKELY(burst->lengths[i] - SHORTEST > spread || !fits(burst->frames[i], &PLAIN) ||
                        (ip_valid &&
                         !cf_ip_is_valid(burst->frames[i], burst->lengths[i], CF_IP_OPTIONS)))) {
            exceptions |= (cf_set)1 << i;
        }
    }
    push(run, (struct group){.program = program, .entry = (uint8_t)burst->port},
         run->unread & ~exceptions, node);
    run->unread = exceptions;
}

/* Starts the frames of `set`, whose tags are alike, at `node`, and removes the tags. */
CF_INLINE void untag(struct run *run, cf_set set, struct group group, uint32_t tag_bytes)
{
    struct cf_burst *burst = run->burst;
    uint32_t longest = group.program->plain.longest + tag_bytes;
    bool ip_valid = group.program->plain.ip_valid;
    CF_FOR_EACH (i, set) {
        if (CF_UNLIKELY(
                burst->lengths[i] > longest ||
                (ip_valid && !cf_ip_is_valid(burst->frames[i] + tag_bytes,
                                             burst->lengths[i] - tag_bytes, CF_IP_OPTIONS)))) {
            set ^= (cf_set)1 << i;
            continue;
        }
        uint8_t *frame = cf_move_macs(burst->frames[i], (int)tag_bytes);
        cf_store_be16(frame + CF_ETH_TYPE, CF_ETH_IPV4);
        burst->frames[i] = frame;
        burst->lengths[i] -= tag_bytes;
    }
    run->unread &= ~set;
    cf_bump(&run->engine->entered[cf_origin(group.program->allocation.generation, group.entry)],
            (uint64_t)__builtin_popcountll(set));
    push(run, group, set, group.node);
}

CF_INLINE void enter_tagged(struct run *run)
{
    const struct cf_burst *burst = run->burst;
    cf_set classified = run->unread;
    cf_set unclassified = 0;
    for (size_t i = 0; i < burst->count; i++) {
        const uint8_t *frame = burst->frames[i];
        bool whole = burst->lengths[i] - (SHORTEST + CF_TAG_BYTES) <=
                     CF_LONGEST_FRAME - (SHORTEST + CF_TAG_BYTES);
        if (CF_LIKELY(whole && fits(frame, &PLAIN_WITH_CLASS))) {
            run->values[i] = __builtin_bswap32(cf_load32(frame + CF_LABEL)) >> 12;
            continue;
        }
        classified ^= (cf_set)1 << i;
        if (whole && fits(frame, &PLAIN_UNCLASSIFIED)) {
            run->values[i] = frame[CF_IP + 1];
            unclassified |= (cf_set)1 << i;
        }
    }
    while (classified | unclassified) {
        bool has_class = classified;
        uint32_t value;
        cf_set set =
            cf_set_take_alike(has_class ? &classified : &unclassified, run->values, &value);
        uint32_t origin = has_class ? value >> 12 : value;
        struct group group = {.program = run->engine->catalog->by_origin[origin],
                              .entry = origin & CF_MAX_PORTS};
        group.node = group.program ? group.program->entries[group.entry].to[true] : NULL;
        if (group.node && !has_class) {
            untag(run, set, group, CF_VLAN_BYTES);
        } else if (group.node && (group.node = cf_class_of(group.program, value)) != NULL) {
            untag(run, set, group, CF_TAG_BYTES);
        }
    }
}

CF_INLINE void emit(struct cf_burst *burst, cf_set set, const struct cf_node *node)
{
    const cf_words kept = node->edit.kept;
    const cf_words ethernet = node->edit.ethernet;
    uint32_t hops = node->edit.ttl;
    cf_set expired = 0;
    CF_FOR_EACH (i, hops || node->edit.sets_ethernet ? set : 0) {
        uint8_t *frame = burst->frames[i];
        cf_write_ethernet(frame, kept, ethernet);
        if (hops) {
            if (CF_UNLIKELY(frame[CF_IP_TTL] <= hops)) {
                expired |= (cf_set)1 << i;
            }
            cf_write_ttl(frame, hops, 0);
        }
    }
    cf_set_fate(burst, expired, CF_DROP_TTL);
    cf_set_fate(burst, set ^ expired, CF_EXIT + node->port);
}

/* The count of actions is limited, or a loop through them would never end. */
static __attribute__((noinline)) void invoke(struct run *run, struct group group)
{
    const struct cf_action *action = &group.node->action;
    bool lacks_next_hop = action->next_hop_from == CF_HOP_ROUTED && !group.routed;
    if (!action->in_bursts || lacks_next_hop || group.actions_done++ >= MAX_ACTIONS) {
        leave_to_slow_path(run, &group, group.set);
        return;
    }
    struct cf_burst_result result =
        action->type->burst[CF_ISA](run->engine, run->burst, group.set, group.node);
    leave_to_slow_path(run, &group, result.untouched);
    group.translated |= cf_action_has(action, CF_CARRIER_NAT);
    if (!cf_action_has(action, CF_ROUTES)) {
        push(run, group, result.forwarded, action->outputs[0].to[true]);
        return;
    }
    group.routed = true;
    for (uint32_t output; result.forwarded;) {
        cf_set set = cf_set_take_alike(&result.forwarded, run->burst->outputs, &output);
        push(run, group, set, action->outputs[output].to[true]);
    }
}

/* Takes every waiting group as far as its fate or its first lookup. */
static void advance(struct run *run)
{
    while (run->waiting_count) {
        struct group group = run->waiting[--run->waiting_count];
        const struct cf_node *node = group.node;
        if (node->kind == CF_NODE_DECISION) {
            cf_search(node->decision.classifier, run->burst, group.set, run->values);
            for (uint32_t outcome; group.set;) {
                cf_set set = cf_set_take_alike(&group.set, run->values, &outcome);
                if (CF_UNLIKELY(outcome == CF_UNSURE)) {
                    cf_search_again(node->decision.classifier, run->burst, set, run->values);
                    group.set |= set;
                    continue;
                }
                cf_count_outcome(run->engine, &node->decision, outcome,
                                 (uint64_t)__builtin_popcountll(set));
                push(run, group, set, node->decision.targets[outcome]);
            }
        } else if (node->kind == CF_NODE_DROP) {
            cf_set_fate(run->burst, group.set, CF_DROP_CHAIN);
        } else if (cf_is_simple_exit(node)) {
            emit(run->burst, group.set, node);
        } else if (node->kind == CF_NODE_LOOKUP && !group.translated) {
            cf_set owned = cf_owned_among(run->engine, run->burst, group.set, &node->lookup);
            leave_to_slow_path(run, &group, group.set ^ owned);
            group.set = owned;
            run->lookups[run->lookup_count++] = group;
            cf_fetch_buckets(run->engine, run->burst, owned,
                             cf_lookup_space(&node->lookup, group.entry), &run->guesses);
        } else if (node->kind == CF_NODE_INVOKE) {
            invoke(run, group);
        } else {
            leave_to_slow_path(run, &group, group.set);
        }
    }
}

static void fetch_flows(struct run *run, struct group *group)
{
    const struct cf_lookup *lookup = &group->node->lookup;
    cf_set missed = cf_fetch_records(&run->engine->flows, group->set, &run->guesses);
    CF_FOR_EACH (i, lookup->create ? missed : 0) {
        cf_flow_prefetch(run->engine, cf_key_of(run->burst->frames[i]), run->guesses.hashes[i],
                         lookup->hits[0].rule);
    }
    leave_to_slow_path(run, group, missed);
    group->set ^= missed;
}

/* If all the frames go straight to one exit, its edit is made in the same write as the tuple. */
static void translate(struct run *run, struct group group)
{
    static const struct cf_edit nothing = {.kept = {UINT64_MAX, UINT64_MAX}};
    const struct cf_lookup *lookup = &group.node->lookup;
    const struct cf_node *next = lookup->hits[0].next.to[true];
    uint64_t space = cf_lookup_space(lookup, group.entry);
    bool exits = !lookup->hits_diverge && cf_is_simple_exit(next);
    cf_set set = group.set;
    bool evicts = group.program->evicts;
    if (evicts) {
        /* A new flow may evict a known one, so stop at the first frame that may make one. */
        cf_set left = run->unread | run->under_way;
        set &= (left & -left) - 1;
    }
    if (exits && !lookup->reply) {
        set &= ~cf_translate(run->engine, run->burst, set, lookup, space, false, &run->guesses,
                             &next->edit, NULL, evicts);
    } else {
        set &= ~cf_translate(run->engine, run->burst, set, lookup, space, lookup->reply,
                             &run->guesses, exits ? &next->edit : &nothing, run->values, evicts);
    }
    leave_to_slow_path(run, &group, group.set ^ set);
    if (exits) {
        cf_set_fate(run->burst, set, CF_EXIT + next->port);
        return;
    }
    group.translated = true;
    for (uint32_t number; set;) {
        cf_set alike = cf_set_take_alike(&set, run->values, &number);
        push(run, group, alike, &group.program->nodes[number]);
    }
}

void CF_FOR_ISA(cf_engine)(struct cf_engine *engine, struct cf_burst *burst)
{
    struct run run; /* Too large to clear. */
    run.engine = engine;
    run.burst = burst;
    burst->tables = engine->tables;
    run.unread = cf_set_of_first(burst->count);
    run.under_way = run.waiting_count = run.lookup_count = 0;
    if (burst->port == CF_TAGGED) {
        enter_tagged(&run);
    } else {
        enter(&run);
    }
    advance(&run);
    for (uint32_t i = 0; i < run.lookup_count; i++) {
        fetch_flows(&run, &run.lookups[i]);
    }
    for (uint32_t i = 0; i < run.lookup_count; i++) {
        translate(&run, run.lookups[i]);
    }
    advance(&run);
    CF_FOR_EACH (i, run.unread | run.under_way) {
        cf_finish_frame(engine, burst, i, run.under_way >> i & 1);
    }
}
