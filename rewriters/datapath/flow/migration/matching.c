/* Finds the flows by which a new program would translate a connection as the old one does. */
#include "datapath/flow/migration/migration.h"
#include "datapath/flow/port_search.h"

enum {
    MAX_WORK = 1 << 14, /* Past this much work, no more intermediate tuples are invented. */
    MAX_PROBES = 64,    /* Ports that are tried for an invented tuple. */
    DRY_RUN_WORK = 16,
};

static struct cf_key with_source_port(struct cf_key tuple, uint32_t port)
{
    tuple.rest = (tuple.rest & ~(uint64_t)UINT16_MAX) | __builtin_bswap16((uint16_t)port);
    return tuple;
}

static struct cf_record *find_live(struct cf_engine *engine, const struct cf_program *program,
                                   struct cf_key tuple, uint64_t space)
{
    return cf_find_live_flow(engine, program, (struct cf_key){tuple.addresses, tuple.rest | space});
}

/* First, the connection's flows under the old program. */

static bool has_made(const struct cf_site *site, const struct cf_record *flow)
{
    return site->rule->id == flow->rule && site->kind == cf_kind_of(flow->keys[0]) &&
           site->space >> 48 == flow->keys[0].rest >> 48;
}

static const struct cf_site *site_among(const struct cf_site_list *sites,
                                        const struct cf_record *flow)
{
    for (uint32_t n = 0; n < sites->count; n++) {
        if (has_made(sites->all[n], flow)) {
            return sites->all[n];
        }
    }
    return NULL;
}

static const struct cf_site *first_site(const struct cf_site_graph *graph,
                                        const struct cf_record *flow)
{
    return site_among(&graph->first[cf_entry_of(flow)][cf_kind_of(flow->keys[0])], flow);
}

/* The flow that this one's packets come to next, if this core has it. */
static struct cf_record *flow_after(struct cf_engine *engine, const struct cf_site_graph *graph,
                                    const struct cf_record *flow)
{
    uint64_t entry = (uint64_t)cf_entry_of(flow) << 40;
    uint64_t tried = 0;
    const struct cf_site *own = graph->by_rule[flow->rule];
    for (; own; own = own->same_rule) {
        for (uint32_t n = 0; has_made(own, flow) && n < own->next.count; n++) {
            uint64_t space = own->next.all[n]->space;
            if (space == tried) {
                continue;
            }
            tried = space;
            struct cf_record *next =
                find_live(engine, graph->program, cf_key_mirror(flow->keys[1]), space | entry);
            if (next && next != flow && site_among(&graph->followers, next)) {
                return next;
            }
        }
    }
    return NULL;
}

static struct cf_record *flow_before(struct cf_engine *engine, const struct cf_site_graph *graph,
                                     const struct cf_record *flow)
{
    uint32_t count = site_among(&graph->followers, flow) ? graph->leading_count : 0;
    for (uint32_t n = 0; n < count; n++) {
        struct cf_record *earlier = find_live(engine, graph->program, cf_key_mirror(flow->keys[0]),
                                              cf_flow_space(graph->leading[n], true, false));
        if (earlier && flow_after(engine, graph, earlier) == flow) {
            return earlier;
        }
    }
    return NULL;
}

bool cf_find_connection(struct cf_engine *engine, const struct cf_site_graph *old,
                        struct cf_record *flow, struct cf_connection *connection)
{
    struct cf_flow_path *before = &connection->before;
    connection->work = 1 + old->every.count / 8;
    for (uint32_t n = 1; n < CF_MAX_LEGS; n++) {
        struct cf_record *earlier = flow_before(engine, old, flow);
        if (!earlier) {
            break;
        }
        flow = earlier;
    }
    before->entry = cf_entry_of(flow);
    before->count = 0;
    for (; flow && before->count < CF_MAX_LEGS; flow = flow_after(engine, old, flow)) {
        const struct cf_site *site = before->count ? NULL : first_site(old, flow);
        site = site ? site : site_among(&old->followers, flow);
        if (!site) {
            break;
        }
        connection->flows[before->count] = flow;
        before->legs[before->count++] =
            (struct cf_leg){site, cf_bare_tuple(flow->keys[0]), cf_key_mirror(flow->keys[1])};
    }
    return before->count > 0;
}

/* Second, a search for flows of the new program that translate the connection in the same way. */

struct search {
    struct cf_engine *engine;
    const struct cf_program *program; /* The new program. */
    struct cf_connection *connection;
    struct cf_flow_path path; /* The legs that are chosen so far. */
    bool has_dry_runs;        /* A dry run of the old program shows the connection working. */
    struct cf_dry_run old, new;
};

static bool hands_out(const struct cf_nat_rule *rule, uint32_t port)
{
    return rule->port_count > 1 && port - rule->low_port < rule->port_count;
}

/* actions/icmp_and_address_nat.c stores an address of a pool as the pool's first, and a number
 * from 1. */
static struct cf_key in_terms_of_pool(const struct cf_nat_rule *pool, struct cf_key out)
{
    uint32_t number = cf_source_port(out);
    uint32_t address = __builtin_bswap32((uint32_t)out.addresses) + (number ? number - 1 : 0);
    uint32_t first = __builtin_bswap32((uint32_t)pool->tuple.addresses);
    if (pool->port_count > 1 && address - first < pool->port_count) {
        return with_source_port((struct cf_key){__builtin_bswap32(first), 0}, address - first + 1);
    }
    return (struct cf_key){__builtin_bswap32(address), 0};
}

/* Whether the site could make a flow from `in` to `out`.  If so, fills in `leg`. */
static bool could_make(const struct cf_site *site, struct cf_key in, struct cf_key out,
                       struct cf_leg *leg)
{
    const struct cf_nat_rule *rule = site->rule;
    struct cf_key made = cf_apply_rule(rule, in);
    if (site->kind == CF_OF_ADDRESSES) {
        out = in_terms_of_pool(rule, out);
    }
    if (hands_out(rule, cf_source_port(out))) {
        made = with_source_port(made, cf_source_port(out));
    }
    *leg = (struct cf_leg){site, in, out};
    return site->kind == cf_kind_of(in) && cf_key_equal(made, out);
}

static bool is_free(struct search *search, const struct cf_leg *leg)
{
    uint64_t space = cf_flow_space(leg->site->rule->table, true, false);
    const struct cf_record *holder =
        find_live(search->engine, search->program, cf_key_mirror(leg->out), space);
    search->connection->work += 2;
    return !holder || cf_key_equal(cf_bare_tuple(holder->keys[0]), leg->in);
}

/* Invents a leg to an intermediate tuple, which no wire has shown.  If possible it has the port
 * that the connection leaves with, since the following legs may keep that. */
static bool invent_leg(struct search *search, const struct cf_site *site, struct cf_key in,
                       struct cf_leg *leg)
{
    const struct cf_flow_path *before = &search->connection->before;
    const struct cf_nat_rule *rule = site->rule;
    uint32_t port = cf_source_port(before->legs[before->count - 1].out);
    *leg = (struct cf_leg){site, in, cf_apply_rule(rule, in)};
    if (rule->port_count == 1) {
        return true;
    }
    uint32_t offset = (port - rule->low_port) % rule->port_count;
    for (uint32_t tried = 0; tried < MAX_PROBES; tried++) {
        leg->out = with_source_port(leg->out, rule->low_port + offset);
        if (is_free(search, leg)) {
            return true;
        }
        offset = (offset + 1 + tried) % rule->port_count;
    }
    return false;
}

/* Checks a path that starts and ends with the right tuples.  Returns whether the search is over. */
static bool consider(struct search *search)
{
    struct cf_connection *connection = search->connection;
    struct cf_dry_run run = {.outcome = CF_UNPREDICTABLE};
    if (search->has_dry_runs) {
        run = cf_dry_run_request(search->engine->tables, search->program, &search->path);
        connection->work += DRY_RUN_WORK;
    }
    bool arrived = search->old.outcome == CF_ARRIVES;
    if (run.outcome == CF_DIVERTED || (arrived && run.outcome == CF_REACHES_NAT) ||
        (arrived && run.outcome == CF_ARRIVES && !cf_key_equal(run.tuple, search->old.tuple))) {
        return false;
    }
    if (run.outcome != CF_STOPPED || connection->after.count == 0) {
        connection->after = search->path;
        search->new = run;
    }
    return run.outcome != CF_STOPPED || run.legs_passed == 0;
}

/* The order in which sites are tried: the old rule's, any that leads to a tuple that the
 * connection has now, and last any that needs an invented tuple. */
enum preference { SAME_RULE, KNOWN_TUPLE, NEW_TUPLE };

static bool extend(struct search *search, const struct cf_site_list *sites, struct cf_key in,
                   uint32_t covered);

/* Adds `leg`, after which so many of the old legs are `covered`, and searches on. */
// NOLINTNEXTLINE(misc-no-recursion): no deeper than CF_MAX_LEGS.
static bool take(struct search *search, const struct cf_leg *leg, uint32_t covered)
{
    struct cf_flow_path *path = &search->path;
    path->legs[path->count++] = *leg;
    bool over = covered == search->connection->before.count && consider(search);
    if (!over && path->count < CF_MAX_LEGS && search->connection->work < MAX_WORK) {
        /* After the last old leg, only rewriters that change nothing can follow. */
        uint32_t last = search->connection->before.count - 1;
        over = extend(search, &leg->site->next, leg->out, covered < last ? covered : last);
    }
    path->count--;
    return over;
}

// NOLINTNEXTLINE(misc-no-recursion)
static bool try_site(struct search *search, const struct cf_site *site, struct cf_key in,
                     uint32_t covered, enum preference preference)
{
    const struct cf_flow_path *before = &search->connection->before;
    bool same = site->rule->id == before->legs[covered].site->rule->id;
    struct cf_leg leg;
    if (preference == NEW_TUPLE) {
        return site->next.count && site->kind != CF_OF_ADDRESSES &&
               search->connection->work < MAX_WORK && invent_leg(search, site, in, &leg) &&
               take(search, &leg, covered);
    }
    for (uint32_t n = covered; n < before->count && same == (preference == SAME_RULE); n++) {
        if (could_make(site, in, before->legs[n].out, &leg) && take(search, &leg, n + 1)) {
            return true;
        }
    }
    return false;
}

// NOLINTNEXTLINE(misc-no-recursion)
static bool extend(struct search *search, const struct cf_site_list *sites, struct cf_key in,
                   uint32_t covered)
{
    search->connection->work += 1 + sites->count / 4;
    for (enum preference preference = SAME_RULE; preference <= NEW_TUPLE; preference++) {
        for (uint32_t n = 0; n < sites->count; n++) {
            if (try_site(search, sites->all[n], in, covered, preference)) {
                return true;
            }
        }
    }
    return false;
}

static bool some_could_make(const struct cf_site_graph *graph, struct cf_key in, struct cf_key out)
{
    struct cf_leg leg;
    for (uint32_t n = 0; n < graph->every.count; n++) {
        if (could_make(graph->every.all[n], in, out, &leg)) {
            return true;
        }
    }
    return false;
}

/* Whether the new program could hand out the tuple that the connection leaves with.  The legs
 * before the last one that sets the source address have no part in that. */
static bool stays_valid(const struct cf_site_graph *new, const struct cf_flow_path *before)
{
    struct cf_key public = before->legs[before->count - 1].out;
    bool each_leg = true;
    for (uint32_t n = before->count; n-- > 0;) {
        const struct cf_leg *leg = &before->legs[n];
        each_leg = each_leg && some_could_make(new, leg->in, leg->out);
        if (n == 0 || (uint32_t)leg->site->rule->kept.addresses == 0) {
            return each_leg || some_could_make(new, leg->in, public);
        }
    }
    return false;
}

/* Whether a rule of the new program drops the connection's packets, in either direction. */
static bool is_denied(const struct search *search, const struct cf_program *old)
{
    const struct cf_connection *connection = search->connection;
    if (!search->has_dry_runs) {
        return false;
    }
    if (connection->after.count == 0) {
        struct cf_flow_path bare = {search->path.entry, 0, {connection->before.legs[0]}};
        return cf_dry_run_request(search->engine->tables, search->program, &bare).outcome ==
               CF_STOPPED;
    }
    if (search->old.outcome != CF_ARRIVES || search->new.outcome != CF_ARRIVES) {
        return search->new.outcome == CF_STOPPED;
    }
    return cf_dry_run_reply(search->engine->tables, search->program, &connection->after,
                            &search->new)
                   .outcome == CF_STOPPED &&
           cf_dry_run_reply(search->engine->tables, old, &connection->before, &search->old)
                   .outcome == CF_ARRIVES;
}

void cf_match_connection(struct cf_engine *engine, const struct cf_migration *migration,
                         struct cf_connection *connection)
{
    const struct cf_site_graph *new = migration->new;
    const struct cf_flow_path *before = &connection->before;
    struct cf_key in = before->legs[0].in;
    uint8_t entry = migration->entries[before->entry];
    /* If the connection is not whole, its earlier flow is on another core, and is matched there. */
    bool is_whole = first_site(migration->old, connection->flows[0]) != NULL;
    struct search search = {.engine = engine,
                            .program = new->program,
                            .connection = connection,
                            .path.entry = entry &CF_MAX_PORTS,
                            .old.outcome = CF_UNPREDICTABLE};
    connection->after.count = 0;
    connection->work += 2 * DRY_RUN_WORK;
    if (entry != CF_PORT_GONE) {
        if (is_whole && cf_kind_of(in) == CF_OF_PORTS) {
            search.old = cf_dry_run_request(engine->tables, migration->old->program, before);
        }
        search.has_dry_runs =
            search.old.outcome == CF_ARRIVES || search.old.outcome == CF_REACHES_NAT;
        const struct cf_site_list *first = &new->first[search.path.entry][cf_kind_of(in)];
        extend(&search, is_whole ? first : &new->followers, in, 0);
    }
    bool denied = is_denied(&search, migration->old->program);
    if (connection->after.count && !denied) {
        connection->impact = CF_SURVIVES;
    } else if (denied && !(entry & CF_REWIRED)) {
        connection->impact = CF_ENDS;
    } else {
        connection->impact = stays_valid(new, before) ? CF_ENDS_NEEDLESSLY : CF_ENDS;
    }
}
