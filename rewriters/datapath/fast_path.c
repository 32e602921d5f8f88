/* The fast path.  Plain frames that are at the same node of the program move on as one set.
 *
 * It makes no flow and acts on no miss.  Such frames are left to the slow path, which takes them
 * afterwards, in order.  That is as if all had gone in order, because renewing one flow and making
 * another commute, unless the new one evicts the old.
 */
#include "actions/table.h"
#include "datapath/classifier/divide.h"
#include "datapath/flow/lookup_burst.h"
#include "packet/tag.h"

enum { MAX_ACTIONS = 8 };

struct group {
    cf_set set;
    const struct cf_node *node;
    const struct cf_program *program;
    uint8_t entry, actions_done;
    bool translated, tracked;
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
    uint32_t values[CF_MAX_BURST]; /* Labels, outcomes or next nodes, to divide a set by. */
};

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
        packet->steered = group->translated | group->tracked;
        packet->next_hop = group->routed ? run->burst->next_hops[i] : 0;
    }
}

/* Starts the frames of `set` at the group's node. */
CF_INLINE void start(struct run *run, struct group group, cf_set set)
{
    run->unread ^= set;
    run->burst->plain |= set;
    push(run, group, set, group.node);
}

CF_INLINE void enter(struct run *run)
{
    struct cf_burst *burst = run->burst;
    const struct cf_program *program = run->engine->catalog->current;
    const struct cf_node *node = program ? program->entries[burst->port].to[true] : NULL;
    if (!node) {
        return;
    }
    struct cf_plain_limits limits = program->plain;
    cf_set set = cf_of_plain_length(burst, run->unread, 0, limits.longest);
    struct cf_reading reading = cf_read_frames(burst, set, 0, limits.ip_valid);
    start(run, (struct group){.node = node, .program = program, .entry = (uint8_t)burst->port},
          reading.plain & (limits.ip_valid ? reading.valid : set));
}

/* Starts the frames of `set` where their tags say, and removes those.  `run->values` has each
 * frame's origin, and below it any class. */
CF_INLINE void untag(struct run *run, cf_set set, uint32_t tag_bytes)
{
    struct cf_burst *burst = run->burst;
    struct cf_reading reading = cf_read_frames(burst, set, tag_bytes, true);
    for (uint32_t value; reading.plain;) {
        cf_set alike = cf_set_take_alike(&reading.plain, run->values, &value);
        uint32_t origin = value >> CF_CLASS_BITS;
        const struct cf_program *program = run->engine->catalog->by_origin[origin];
        struct group group = {.program = program, .entry = origin & CF_MAX_PORTS};
        group.node = program ? program->entries[group.entry].to[true] : NULL;
        if (group.node && tag_bytes == CF_TAG_BYTES) {
            group.node = cf_class_of(program, value);
        }
        if (!group.node) {
            continue;
        }
        alike = cf_of_plain_length(burst, alike, tag_bytes, program->plain.longest);
        alike &= program->plain.ip_valid ? reading.valid : alike;
        CF_FOR_EACH (i, alike) {
            burst->frames[i] = cf_untag_ipv4(burst->frames[i], tag_bytes);
            burst->lengths[i] -= tag_bytes;
        }
        burst->stale |= alike;
        cf_bump(&run->engine->entered[cf_origin(program->allocation.generation, group.entry)],
                (uint64_t)__builtin_popcountll(alike));
        start(run, group, alike);
    }
}

static __attribute__((noinline)) void enter_tagged(struct run *run)
{
    cf_set whole =
        cf_of_plain_length(run->burst, run->unread, CF_TAG_BYTES, CF_LONGEST_FRAME - CF_TAG_BYTES);
    struct cf_tagged_sets tagged = cf_read_tags(run->burst, whole, run->values);
    if (tagged.classified) {
        untag(run, tagged.classified, CF_TAG_BYTES);
    }
    if (tagged.unclassified) {
        untag(run, tagged.unclassified, CF_VLAN_BYTES);
    }
}

CF_INLINE void emit(struct cf_burst *burst, cf_set set, const struct cf_node *node)
{
    cf_set expired = cf_edit_frames(burst, set, &node->edit);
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
    run->burst->links = group.program->trackers;
    struct cf_burst_result result =
        action->type->burst[CF_ISA](run->engine, run->burst, group.set, group.node);
    leave_to_slow_path(run, &group, result.untouched);
    if (!(action->type->flags & (CF_ROUTES | CF_TRACKS)) || group.node->edit.ttl) {
        run->burst->stale |= result.forwarded | result.others;
    }
    group.translated |= cf_action_has(action, CF_CARRIER_NAT);
    group.tracked |= cf_action_has(action, CF_TRACKS);
    if (result.others) {
        push(run, group, result.others, action->outputs[1].to[true]);
    }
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

CF_INLINE void decide(struct run *run, struct group group)
{
    const struct cf_decision *decision = &group.node->decision;
    struct cf_division division;
    cf_divide(decision->classifier, run->burst, group.set, &division);
    for (uint32_t n = 0; n < division.count; n++) {
        cf_count_outcome(run->engine, decision, division.outcomes[n],
                         (uint64_t)__builtin_popcountll(division.sets[n]));
        push(run, group, division.sets[n], decision->targets[division.outcomes[n]]);
    }
}

/* Takes every waiting group as far as its fate or its first lookup. */
static void advance(struct run *run)
{
    while (run->waiting_count) {
        struct group group = run->waiting[--run->waiting_count];
        const struct cf_node *node = group.node;
        if (node->kind == CF_NODE_DECISION) {
            decide(run, group);
        } else if (node->kind == CF_NODE_DROP) {
            cf_set_fate(run->burst, group.set, CF_DROP_CHAIN);
        } else if (cf_is_simple_exit(node)) {
            emit(run->burst, group.set, node);
        } else if (node->kind == CF_NODE_LOOKUP && !group.translated) {
            cf_set owned = cf_owned_among(run->engine, run->burst, group.set, &node->lookup);
            leave_to_slow_path(run, &group, group.set ^ owned);
            group.set = owned;
            if (owned) {
                run->lookups[run->lookup_count++] = group;
            }
        } else if (node->kind == CF_NODE_INVOKE) {
            invoke(run, group);
        } else {
            leave_to_slow_path(run, &group, group.set);
        }
    }
}

/* Lines the group's frames up, and leaves those that have no flow to the slow path.  Returns the
 * places of the others. */
static cf_set guess_flows(struct run *run, struct group *group, struct cf_batch *batch)
{
    cf_batch_start(batch, run->burst, group->set);
    cf_set places =
        cf_guess_flows(run->engine, run->burst, batch, &group->node->lookup, group->entry);
    cf_set missed = cf_batch_in_burst(batch, places);
    leave_to_slow_path(run, group, missed);
    group->set ^= missed;
    return cf_set_of_first((uint32_t)batch->count) ^ places;
}

/* Sends each translated frame to where its flow's NAT rule leads. */
static void diverge(struct run *run, struct group group, const struct cf_batch *batch)
{
    CF_FOR_EACH (i, group.set) {
        const struct cf_record *flow = batch->records[cf_batch_place(batch, i)];
        run->values[i] = cf_hit_of(&group.node->lookup, flow)->next.to[true]->number;
    }
    for (uint32_t number; group.set;) {
        cf_set alike = cf_set_take_alike(&group.set, run->values, &number);
        push(run, group, alike, &group.program->nodes[number]);
    }
}

/* If all the frames go straight to one exit, its edit is made in the same write as the tuple. */
static void translate(struct run *run, struct group group)
{
    static const struct cf_edit nothing = {.kept = {UINT64_MAX, UINT64_MAX}};
    const struct cf_lookup *lookup = &group.node->lookup;
    const struct cf_node *next = lookup->hits[0].next.to[true];
    bool exits = !lookup->hits_diverge && cf_is_simple_exit(next);
    bool evicts = group.program->evicts;
    struct cf_batch batch;
    cf_set found = guess_flows(run, &group, &batch);
    cf_set places = found;
    cf_set left = run->unread | run->under_way;
    if (evicts && left) {
        /* A new flow may evict a known one, so stop at the first frame that may make one. */
        places &= cf_set_of_first((uint32_t)cf_batch_place(&batch, (size_t)__builtin_ctzll(left)));
    }
    if (places) {
        places ^= cf_translate(run->engine, &batch, places, lookup, exits ? &next->edit : &nothing,
                               evicts);
    }
    cf_set untouched = cf_batch_in_burst(&batch, found ^ places);
    leave_to_slow_path(run, &group, untouched);
    group.set ^= untouched;
    if (group.program->trackers) {
        cf_note_translations(&batch, &run->engine->flows, run->engine, run->burst, group.set);
    }
    group.translated = true;
    run->burst->stale |= group.set;
    if (exits) {
        cf_set_fate(run->burst, group.set, CF_EXIT + next->port);
    } else if (lookup->hits_diverge) {
        diverge(run, group, &batch);
    } else {
        push(run, group, group.set, next);
    }
}

static void look_up(struct run *run)
{
    /* Where a new flow may evict a known one, every miss must be known before the first write. */
    for (uint32_t n = 1; n < run->lookup_count; n++) {
        if (run->lookups[n].program->evicts) {
            struct cf_batch batch;
            guess_flows(run, &run->lookups[n], &batch);
        }
    }
    for (uint32_t n = 0; n < run->lookup_count; n++) {
        if (run->lookups[n].set) {
            translate(run, run->lookups[n]);
        }
    }
}

void CF_FOR_ISA(cf_engine)(struct cf_engine *engine, struct cf_burst *burst)
{
    struct run run; /* Too large to clear. */
    run.engine = engine;
    run.burst = burst;
    burst->tables = engine->tables;
    burst->plain = burst->stale = burst->tracked = burst->translated = 0;
    run.unread = cf_set_of_first(burst->count);
    run.under_way = run.waiting_count = run.lookup_count = 0;
    if (burst->port == CF_TAGGED) {
        enter_tagged(&run);
    } else {
        enter(&run);
    }
    advance(&run);
    if (run.lookup_count) {
        look_up(&run);
        advance(&run);
    }
    CF_FOR_EACH (i, run.unread | run.under_way) {
        cf_finish_frame(engine, burst, i, run.under_way >> i & 1);
    }
}
