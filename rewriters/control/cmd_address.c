/* The command that says what the cores know of one address in one chain: its recent drops, its ARP
 * entries, and its use of a carrier NAT.  It changes nothing, and sends no packet. */
#include "actions/arp.h"
#include "carrier_nat/carrier.h"
#include "control/commands.h"
#include "natlog/lines.h"

enum { MAX_ITEMS = 8, MAX_BLOCKS = 1024 };

struct subscriber {
    const struct cf_carrier_config *config;
    struct cf_subscriber use;
    struct cf_shard_use shard_use; /* That of all the subscribers in its shard. */
    uint32_t shard;
    uint32_t block_count;
    struct cf_record blocks[MAX_BLOCKS];
};

/* A core copies its findings here, since only the control thread may allocate JSON. */
struct survey {
    const struct cf_program *program;
    uint32_t address; /* In host order. */
    uint32_t now;
    struct cf_drop_counter drops[CF_DROP_COUNT];
    uint32_t neighbour_count, subscriber_count;
    struct cf_neighbour neighbours[MAX_ITEMS];
    struct subscriber subscribers[MAX_ITEMS];
};

static void copy_neighbours(const struct cf_engine *engine, struct survey *survey)
{
    bool seen[CF_MAX_TABLES] = {false}; /* Many nodes share one interface's ARP state. */
    survey->neighbour_count = 0;
    for (uint32_t n = 0; n < survey->program->node_count; n++) {
        const struct cf_node *node = &survey->program->nodes[n];
        if (node->kind != CF_NODE_INVOKE || !cf_action_has(&node->action, CF_RESOLVES) ||
            seen[node->action.state]) {
            continue;
        }
        seen[node->action.state] = true;
        uint64_t key = cf_neighbour_key(&node->action, __builtin_bswap32(survey->address));
        const struct cf_neighbour *entry = cf_find_neighbour(engine, key);
        if (entry && survey->neighbour_count < MAX_ITEMS) {
            survey->neighbours[survey->neighbour_count++] = *entry;
        }
    }
}

static void copy_subscribers(struct cf_engine *engine, struct survey *survey)
{
    survey->subscriber_count = 0;
    for (uint32_t n = 0; engine->carrier && n < CF_MAX_TABLES; n++) {
        const struct cf_carrier_config *config = engine->carrier->configs[n];
        if (!config || config->allocation->chain != survey->program->allocation.chain) {
            continue;
        }
        uint32_t shard = cf_subscriber_shard(config, survey->address);
        const struct cf_record *record =
            cf_store_find(&engine->carrier->records,
                          cf_address_key(config, CF_SUBSCRIBER, survey->address, shard));
        if (!(engine->owned >> shard & 1) || survey->subscriber_count == MAX_ITEMS) {
            continue;
        }
        struct subscriber *copy = &survey->subscribers[survey->subscriber_count++];
        copy->config = config;
        copy->use = record ? record->subscriber : (struct cf_subscriber){0};
        copy->shard = shard;
        copy->shard_use = engine->carrier->use[n][shard];
        copy->block_count = 0;
        for (uint32_t next = copy->use.blocks; next && copy->block_count < MAX_BLOCKS;) {
            const struct cf_record *block = cf_record_at(engine, next);
            copy->blocks[copy->block_count++] = *block;
            next = block->holds.next;
        }
    }
}

static bool survey_core(struct cf_engine *engine, void *argument)
{
    struct survey *survey = argument;
    uint32_t address = __builtin_bswap32(survey->address);
    survey->now = engine->now;
    for (uint32_t reason = 0; reason < CF_DROP_COUNT; reason++) {
        survey->drops[reason] = *cf_drop_counter_for(&engine->drop_counts, address, reason);
    }
    copy_neighbours(engine, survey);
    copy_subscribers(engine, survey);
    return false;
}

static double seconds_since(const struct survey *survey, uint32_t tick)
{
    return (double)(survey->now - tick) / CF_TICKS_PER_SECOND;
}

static void add_drops(const struct cf_request *request, const struct survey *survey)
{
    for (uint32_t reason = 0; reason < CF_DROP_COUNT; reason++) {
        const struct cf_drop_counter *counter = &survey->drops[reason];
        if (cf_counts_drops_of(counter, __builtin_bswap32(survey->address), reason, survey->now) &&
            counter->entry < survey->program->port_end &&
            survey->program->entries[counter->entry].to[0]) {
            cf_add_found(request,
                         json_pack("{s:s, s:s, s:I, s:f, s:f}", "kind", "drops", "reason",
                                   cf_drop_names[reason], "packets", (json_int_t)counter->packets,
                                   "first", seconds_since(survey, counter->first), "last",
                                   seconds_since(survey, counter->last)));
        }
    }
}

static json_t *neighbour_json(const struct survey *survey, const struct cf_neighbour *entry)
{
    bool unanswered = !entry->known || (int32_t)(entry->asked - entry->heard) > 0;
    json_t *mac = cf_is_live(entry, survey->now) ? cf_json_mac(entry->mac) : json_null();
    return json_pack("{s:s, s:o, s:b, s:f, s:f}", "kind", "neighbour", "mac", mac, "unanswered",
                     unanswered, "heard", seconds_since(survey, entry->heard), "asked",
                     seconds_since(survey, entry->asked));
}

/* The most ports that the pool could still give the subscriber, whatever its quota. */
static json_int_t free_ports(const struct subscriber *subscriber, uint32_t protocol)
{
    const struct cf_subscriber *use = &subscriber->use;
    const struct cf_carrier_settings *settings = &subscriber->config->settings;
    json_int_t in_shard = (json_int_t)cf_shard_ports(subscriber->config, subscriber->shard);
    json_int_t in_range = use->in_range[protocol];
    json_int_t free = settings->range - in_range;
    if (settings->block) {
        json_int_t others = (json_int_t)subscriber->shard_use.blocks - subscriber->block_count;
        free += in_shard - others * settings->block;
        free -= use->live[protocol] + use->held[protocol] - in_range;
    } else {
        free += in_shard - (json_int_t)subscriber->shard_use.ports[protocol];
    }
    return free > 0 ? free : 0;
}

static json_t *subscriber_json(const struct subscriber *subscriber)
{
    const struct cf_subscriber *use = &subscriber->use;
    char text[CF_ADDRESS_TEXT];
    json_t *blocks = json_array();
    for (uint32_t n = 0; n < subscriber->block_count; n++) {
        const struct cf_record *block = &subscriber->blocks[n];
        cf_address_text(text, (uint32_t)block->key.addresses);
        blocks = cf_json_append(blocks, json_sprintf("%s:%u-%u", text, (uint16_t)block->key.rest,
                                                     block->holds.last_port));
    }
    json_t *item = json_pack("{s:s, s:s, s:s?, s:i, s:o}", "kind", "subscriber", "nat",
                             subscriber->config->name, "public",
                             use->address ? cf_address_text(text, use->address) : NULL, "sessions",
                             use->sessions, "blocks", blocks);
    for (uint32_t n = 0; n < CF_PROTOCOLS; n++) {
        json_t *ports = json_pack("{s:i, s:i, s:I}", "live", use->live[n], "resting", use->held[n],
                                  "free", free_ports(subscriber, n));
        item = cf_json_set(item, cf_protocol_names[n], ports);
    }
    return item;
}

const char *cf_cmd_address(const struct cf_request *request)
{
    static struct survey survey;
    if (request->count != 3) {
        return "address takes a generation, a chain, and an address as one number";
    }
    survey.program = cf_named_program(request);
    survey.address = request->numbers[2];
    if (!survey.program) {
        return CF_NOT_LOADED;
    }
    for (uint32_t i = 0; i < request->rewriter->lcore_count; i++) {
        if (!cf_lcore_do(request->rewriter->lcores[i], survey_core, NULL, &survey)) {
            return CF_STOPPING;
        }
        add_drops(request, &survey);
        for (uint32_t n = 0; n < survey.neighbour_count; n++) {
            cf_add_found(request, neighbour_json(&survey, &survey.neighbours[n]));
        }
        for (uint32_t n = 0; n < survey.subscriber_count; n++) {
            cf_add_found(request, subscriber_json(&survey.subscribers[n]));
        }
    }
    return NULL;
}
