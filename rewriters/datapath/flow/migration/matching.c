/* Finds the flows by which a new program would translate a connection as the old one does. */
#include "datapath/flow/migration/migration.h"

enum {
    MOST_WORK = 1 << 14, /* After which no more tuples between two rewriters are made up. */
    MOST_PROBES = 64,    /* For a free port in such a tuple. */
    TRIAL_WORK = 16,
};

static uint32_t source_port(struct cf_key tuple)
{
    return __builtin_bswap16((uint16_t)tuple.rest);
}

static struct cf_key with_source_port(struct cf_key tuple, uint32_t port)
{
    tuple.rest = (tuple.rest & ~(uint64_t)UINT16_MAX) | __builtin_bswap16((uint16_t)port);
    return tuple;
}

static struct cf_flow *find_live(struct cf_engine *engine, const struct cf_program *program,
                                 struct cf_key tuple, uint64_t space)
{
    struct cf_key key = {tuple.addresses, tuple.rest | space};
    uint64_t hash = cf_index_hash(&engine->flows.index, key);
    struct cf_flow *flow = cf_flow_for(&engine->flows, program, key, hash);
    return flow && !cf_flow_expired(flow, engine->now) ? flow : NULL;
}

/* The connection as it is. */

static bool has_made(const struct cf_maker *maker, const struct cf_flow *flow)
{
    return maker->mapping->id == flow->mapping && maker->kind == cf_kind_of(flow->keys[0]) &&
           maker->space >> 48 == flow->keys[0].rest >> 48;
}

static const struct cf_maker *maker_among(const struct cf_makers *makers,
                                          const struct cf_flow *flow)
{
    for (uint32_t n = 0; n < makers->count; n++) {
        if (has_made(makers->all[n], flow)) {
            return makers->all[n];
        }
    }
    return NULL;
}

static const struct cf_maker *first_maker(const struct cf_atlas *atlas, const struct cf_flow *flow)
{
    return maker_among(&atlas->first[cf_entry_of(flow)][cf_kind_of(flow->keys[0])], flow);
}

/* The flow that this one's packets come to next, if this core has it. */
static struct cf_flow *flow_after(struct cf_engine *engine, const struct cf_atlas *atlas,
                                  const struct cf_flow *flow)
{
    uint64_t entry = (uint64_t)cf_entry_of(flow) << 40;
    uint64_t tried = 0;
    const struct cf_maker *own = atlas->by_mapping[flow->mapping];
    for (; own; own = own->twin) {
        for (uint32_t n = 0; has_made(own, flow) && n < own->then.count; n++) {
            uint64_t space = own->then.all[n]->space;
            if (space == tried) {
                continue;
            }
            tried = space;
            struct cf_flow *next =
                find_live(engine, atlas->program, cf_key_mirror(flow->keys[1]), space | entry);
            if (next && next != flow && maker_among(&atlas->followers, next)) {
                return next;
            }
        }
    }
    return NULL;
}

static struct cf_flow *flow_before(struct cf_engine *engine, const struct cf_atlas *atlas,
                                   const struct cf_flow *flow)
{
    uint32_t count = maker_among(&atlas->followers, flow) ? atlas->leading_count : 0;
    for (uint32_t n = 0; n < count; n++) {
        struct cf_flow *earlier = find_live(engine, atlas->program, cf_key_mirror(flow->keys[0]),
                                            cf_flow_space(atlas->leading[n], true, false));
        if (earlier && flow_after(engine, atlas, earlier) == flow) {
            return earlier;
        }
    }
    return NULL;
}

bool cf_gather(struct cf_engine *engine, const struct cf_atlas *old, struct cf_flow *flow,
               struct cf_prospect *prospect)
{
    struct cf_passage *before = &prospect->before;
    prospect->work = 1 + old->every.count / 8;
    for (uint32_t n = 1; n < CF_MAX_LEGS; n++) {
        struct cf_flow *earlier = flow_before(engine, old, flow);
        if (!earlier) {
            break;
        }
        flow = earlier;
    }
    before->entry = cf_entry_of(flow);
    before->count = 0;
    for (; flow && before->count < CF_MAX_LEGS; flow = flow_after(engine, old, flow)) {
        const struct cf_maker *maker = before->count ? NULL : first_maker(old, flow);
        maker = maker ? maker : maker_among(&old->followers, flow);
        if (!maker) {
            break;
        }
        prospect->flows[before->count] = flow;
        before->legs[before->count++] =
            (struct cf_leg){maker, cf_bare_tuple(flow->keys[0]), cf_key_mirror(flow->keys[1])};
    }
    return before->count > 0;
}

/* The connection as it could be. */

struct search {
    struct cf_engine *engine;
    const struct cf_program *program; /* The new one. */
    struct cf_prospect *prospect;
    struct cf_passage passage; /* So far. */
    bool has_trials;           /* A trial of the old program shows the connection working. */
    struct cf_trial old, new;
};

/* With the lowest of the source ports, if it has a range. */
static struct cf_key rewritten(const struct cf_nat_rule *mapping, struct cf_key in)
{
    return (struct cf_key){(in.addresses & mapping->kept.addresses) | mapping->tuple.addresses,
                           (in.rest & mapping->kept.rest) | mapping->tuple.rest};
}

static bool hands_out(const struct cf_nat_rule *mapping, uint32_t port)
{
    return mapping->port_count > 1 && port - mapping->low_port < mapping->port_count;
}

/* actions/icmp_and_address_nat.c stores an address of a pool as the pool's first, and a number
 * from 1. */
static struct cf_key in_terms_of_pool(const struct cf_nat_rule *pool, struct cf_key out)
{
    uint32_t number = source_port(out);
    uint32_t address = __builtin_bswap32((uint32_t)out.addresses) + number - (number > 0);
    uint32_t first = __builtin_bswap32((uint32_t)pool->tuple.addresses);
    if (pool->port_count > 1 && address - first < pool->port_count) {
        return with_source_port((struct cf_key){__builtin_bswap32(first), 0}, address - first + 1);
    }
    return (struct cf_key){__builtin_bswap32(address), 0};
}

/* Whether the maker could make a flow from `in` to `out`.  If so, fills in `leg`. */
static bool could_make(const struct cf_maker *maker, struct cf_key in, struct cf_key out,
                       struct cf_leg *leg)
{
    const struct cf_nat_rule *mapping = maker->mapping;
    struct cf_key made = rewritten(mapping, in);
    if (maker->kind == CF_OF_ADDRESSES) {
        out = in_terms_of_pool(mapping, out);
    }
    if (hands_out(mapping, source_port(out))) {
        made = with_source_port(made, source_port(out));
    }
    *leg = (struct cf_leg){maker, in, out};
    return maker->kind == cf_kind_of(in) && cf_key_equal(made, out);
}

static bool is_free(struct search *search, const struct cf_leg *leg)
{
    uint64_t space = cf_flow_space(leg->maker->mapping->table, true, false);
    const struct cf_flow *holder =
        find_live(search->engine, search->program, cf_key_mirror(leg->out), space);
    search->prospect->work += 2;
    return !holder || cf_key_equal(cf_bare_tuple(holder->keys[0]), leg->in);
}

/* A leg to a tuple that no wire has shown.  If it can, it has the port that the connection leaves
 * with, since the legs that follow may keep it. */
static bool make_up(struct search *search, const struct cf_maker *maker, struct cf_key in,
                    struct cf_leg *leg)
{
    const struct cf_passage *before = &search->prospect->before;
    const struct cf_nat_rule *mapping = maker->mapping;
    uint32_t port = source_port(before->legs[before->count - 1].out);
    *leg = (struct cf_leg){maker, in, rewritten(mapping, in)};
    if (mapping->port_count == 1) {
        return true;
    }
    uint32_t offset = (port - mapping->low_port) % mapping->port_count;
    for (uint32_t tried = 0; tried < MOST_PROBES; tried++) {
        leg->out = with_source_port(leg->out, mapping->low_port + offset);
        if (is_free(search, leg)) {
            return true;
        }
        offset = (offset + 1 + tried) % mapping->port_count;
    }
    return false;
}

/* Considers a passage that has the right ends.  Returns whether the search is over. */
static bool consider(struct search *search)
{
    struct cf_prospect *prospect = search->prospect;
    struct cf_trial trial = {.outcome = CF_UNTOLD};
    if (search->has_trials) {
        trial = cf_try_request(search->program, &search->passage);
        prospect->work += TRIAL_WORK;
    }
    bool arrived = search->old.outcome == CF_ARRIVES;
    if (trial.outcome == CF_DIVERTED || (arrived && trial.outcome == CF_GOES_ON) ||
        (arrived && trial.outcome == CF_ARRIVES && !cf_key_equal(trial.tuple, search->old.tuple))) {
        return false;
    }
    if (trial.outcome != CF_STOPPED || prospect->after.count == 0) {
        prospect->after = search->passage;
        search->new = trial;
    }
    return trial.outcome != CF_STOPPED || trial.legs_passed == 0;
}

/* What to try first: the old mapping, then any that leads to a tuple that the connection has now.
 */
enum preference { SAME_MAPPING, KNOWN_TUPLE, NEW_TUPLE };

static bool extend(struct search *search, const struct cf_makers *makers, struct cf_key in,
                   uint32_t covered);

/* Adds `leg`, after which so many of the old legs are `covered`, and searches on. */
// NOLINTNEXTLINE(misc-no-recursion): no deeper than CF_MAX_LEGS.
static bool take(struct search *search, const struct cf_leg *leg, uint32_t covered)
{
    struct cf_passage *passage = &search->passage;
    passage->legs[passage->count++] = *leg;
    bool over = covered == search->prospect->before.count && consider(search);
    if (!over && passage->count < CF_MAX_LEGS && search->prospect->work < MOST_WORK) {
        /* After the last old leg, only rewriters that change nothing can follow. */
        uint32_t last = search->prospect->before.count - 1;
        over = extend(search, &leg->maker->then, leg->out, covered < last ? covered : last);
    }
    passage->count--;
    return over;
}

// NOLINTNEXTLINE(misc-no-recursion)
static bool try_maker(struct search *search, const struct cf_maker *maker, struct cf_key in,
                      uint32_t covered, enum preference preference)
{
    const struct cf_passage *before = &search->prospect->before;
    bool same = maker->mapping->id == before->legs[covered].maker->mapping->id;
    struct cf_leg leg;
    if (preference == NEW_TUPLE) {
        return maker->then.count && maker->kind != CF_OF_ADDRESSES &&
               search->prospect->work < MOST_WORK && make_up(search, maker, in, &leg) &&
               take(search, &leg, covered);
    }
    for (uint32_t n = covered; n < before->count && same == (preference == SAME_MAPPING); n++) {
        if (could_make(maker, in, before->legs[n].out, &leg) && take(search, &leg, n + 1)) {
            return true;
        }
    }
    return false;
}

// NOLINTNEXTLINE(misc-no-recursion)
static bool extend(struct search *search, const struct cf_makers *makers, struct cf_key in,
                   uint32_t covered)
{
    search->prospect->work += 1 + makers->count / 4;
    for (enum preference preference = SAME_MAPPING; preference <= NEW_TUPLE; preference++) {
        for (uint32_t n = 0; n < makers->count; n++) {
            if (try_maker(search, makers->all[n], in, covered, preference)) {
                return true;
            }
        }
    }
    return false;
}

static bool some_could_make(const struct cf_atlas *atlas, struct cf_key in, struct cf_key out)
{
    struct cf_leg leg;
    for (uint32_t n = 0; n < atlas->every.count; n++) {
        if (could_make(atlas->every.all[n], in, out, &leg)) {
            return true;
        }
    }
    return false;
}

/* Whether the new program could hand out the tuple that the connection leaves with.  The legs
 * before the last one that sets the source address have no part in that. */
static bool stays_valid(const struct cf_atlas *new, const struct cf_passage *before)
{
    struct cf_key public = before->legs[before->count - 1].out;
    bool each_leg = true;
    for (uint32_t n = before->count; n-- > 0;) {
        const struct cf_leg *leg = &before->legs[n];
        each_leg = each_leg && some_could_make(new, leg->in, leg->out);
        if (n == 0 || (uint32_t)leg->maker->mapping->kept.addresses == 0) {
            return each_leg || some_could_make(new, leg->in, public);
        }
    }
    return false;
}

/* Whether a rule of the new program drops the connection's packets, in either direction. */
static bool is_denied(const struct search *search, const struct cf_program *old)
{
    const struct cf_prospect *prospect = search->prospect;
    if (!search->has_trials) {
        return false;
    }
    if (prospect->after.count == 0) {
        struct cf_passage bare = {search->passage.entry, 0, {prospect->before.legs[0]}};
        return cf_try_request(search->program, &bare).outcome == CF_STOPPED;
    }
    if (search->old.outcome != CF_ARRIVES || search->new.outcome != CF_ARRIVES) {
        return search->new.outcome == CF_STOPPED;
    }
    return cf_try_reply(search->program, &prospect->after, &search->new).outcome == CF_STOPPED &&
           cf_try_reply(old, &prospect->before, &search->old).outcome == CF_ARRIVES;
}

void cf_match(struct cf_engine *engine, const struct cf_succession *succession,
              struct cf_prospect *prospect)
{
    const struct cf_atlas *new = succession->new;
    const struct cf_passage *before = &prospect->before;
    struct cf_key in = before->legs[0].in;
    uint8_t entry = succession->entries[before->entry];
    /* If not, the flow before it is on another core, and is matched there. */
    bool is_whole = first_maker(succession->old, prospect->flows[0]) != NULL;
    struct search search = {.engine = engine,
                            .program = new->program,
                            .prospect = prospect,
                            .passage.entry = entry &CF_MAX_PORTS,
                            .old.outcome = CF_UNTOLD};
    prospect->after.count = 0;
    prospect->work += 2 * TRIAL_WORK;
    if (entry != CF_PORT_GONE) {
        if (is_whole && cf_kind_of(in) == CF_OF_PORTS) {
            search.old = cf_try_request(succession->old->program, before);
        }
        search.has_trials = search.old.outcome == CF_ARRIVES || search.old.outcome == CF_GOES_ON;
        const struct cf_makers *first = &new->first[search.passage.entry][cf_kind_of(in)];
        extend(&search, is_whole ? first : &new->followers, in, 0);
    }
    bool denied = is_denied(&search, succession->old->program);
    if (prospect->after.count && !denied) {
        prospect->fate = CF_SURVIVES;
    } else if (denied && !(entry & CF_REWIRED)) {
        prospect->fate = CF_ENDS;
    } else {
        prospect->fate = stays_valid(new, before) ? CF_ENDS_NEEDLESSLY : CF_ENDS;
    }
}
