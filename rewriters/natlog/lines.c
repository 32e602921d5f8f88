#include "natlog/lines.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "io/clock.h"

/* A flood of new flows is a flood of entries, and no port is handed out once the log falls behind.
 * So entries are written without jansson or printf: one takes 74 ns here, and 2,800 ns with
 * json_pack and json_dumpb.  They hold only numbers and fixed words, so nothing needs escaping. */
static char *put_number(char *at, uint32_t number, int least_digits)
{
    char digits[10];
    int count = 0;
    for (; number || count < least_digits; number /= 10) {
        digits[count++] = (char)('0' + number % 10);
    }
    while (count) {
        *at++ = digits[--count];
    }
    return at;
}

static char *put_address(char *at, uint32_t address)
{
    for (int shift = 24; shift >= 0; shift -= 8) {
        at = put_number(at, address >> shift & 0xff, 1);
        *at++ = '.';
    }
    return at - 1;
}

char *cf_put_time(char *at, uint64_t time)
{
    static _Thread_local struct {
        time_t day;
        char date[16];
    } last = {-1, ""};
    time_t day = (time_t)(time / 86400000);
    uint32_t rest = (uint32_t)(time % 86400000);
    if (day != last.day) {
        struct tm parts;
        bool fits = gmtime_r(&(time_t){day * 86400}, &parts) &&
                    strftime(last.date, sizeof last.date, "%Y-%m-%dT", &parts);
        last.date[fits ? sizeof last.date - 1 : 0] = '\0';
        last.day = day;
    }
    at = put_number(stpcpy(at, last.date), rest / 3600000, 2);
    at = put_number(stpcpy(at, ":"), rest / 60000 % 60, 2);
    at = put_number(stpcpy(at, ":"), rest / 1000 % 60, 2);
    return stpcpy(put_number(stpcpy(at, "."), rest % 1000, 3), "Z");
}

static char *put_start(char *at, const char *event, uint64_t time)
{
    at = cf_put_time(stpcpy(at, "{\"time\":\""), time);
    return stpcpy(stpcpy(stpcpy(at, "\",\"event\":\""), event), "\"");
}

char *cf_mark_line(char *at, const char *event, uint64_t time)
{
    return stpcpy(put_start(at, event, time), "}\n");
}

char *cf_step_line(char *at, uint64_t from, uint64_t to)
{
    at = cf_put_time(stpcpy(put_start(at, "clock_step", to), ",\"from\":\""), from);
    return stpcpy(at, "\"}\n");
}

static char *put_clock(char *at, const char *key, int64_t stepped, int64_t usual)
{
    return stepped == usual ? at : at + sprintf(at, ",\"%s\":%" PRId64, key, stepped);
}

char *cf_entry_line(char *at, const struct cf_nat_event *entry, int64_t stepped)
{
#define CF_AS_EVENT(name, text, number) text,
    static const char *const events[] = {CF_NAT_EVENTS(CF_AS_EVENT)};
    bool single = entry->type == CF_NAT_EVENT_MAP || entry->type == CF_NAT_EVENT_UNMAP;
    bool block = entry->type == CF_NAT_EVENT_BLOCK || entry->type == CF_NAT_EVENT_UNBLOCK;
    bool tunnel = entry->type == CF_NAT_EVENT_TUNNEL || entry->type == CF_NAT_EVENT_UNTUNNEL;
    int64_t then = cf_stepped_at(entry->time);
    at = put_start(at, events[entry->type], entry->time + (uint64_t)then);
    at = put_clock(at, "stepped", then, stepped);
    at = put_number(stpcpy(at, ",\"nat\":"), entry->state, 1);
    at = stpcpy(put_address(stpcpy(at, ",\"subscriber\":\""), entry->inside), "\"");
    if (single) {
        at = put_number(stpcpy(at, ",\"inside_port\":"), entry->inside_port, 1);
    }
    if (!block) {
        at = stpcpy(stpcpy(stpcpy(at, ",\"protocol\":\""), cf_protocol_text(entry->proto)), "\"");
    }
    if (entry->public) {
        at = stpcpy(put_address(stpcpy(at, ",\"public\":\""), entry->public), "\"");
    }
    if (single) {
        at = put_number(stpcpy(at, ",\"port\":"), entry->port, 1);
    } else if (block) {
        at = put_number(stpcpy(at, ",\"first_port\":"), entry->port, 1);
        at = put_number(stpcpy(at, ",\"last_port\":"), entry->last_port, 1);
    } else if (tunnel) {
        at = stpcpy(put_address(stpcpy(at, ",\"remote\":\""), entry->remote), "\"");
    } else if (entry->limit) {
        at = put_number(stpcpy(at, ",\"limit\":"), entry->limit, 1);
    }
    if (entry->type == CF_NAT_EVENT_UNMAP || entry->type == CF_NAT_EVENT_UNBLOCK ||
        entry->type == CF_NAT_EVENT_UNTUNNEL) {
        then = cf_stepped_at(entry->since);
        at = cf_put_time(stpcpy(at, ",\"since\":\""), entry->since + (uint64_t)then);
        at = put_clock(stpcpy(at, "\""), "since_stepped", then, stepped);
    }
    return stpcpy(at, "}\n");
}

char *cf_address_text(char text[CF_ADDRESS_TEXT], uint32_t address)
{
    *put_address(text, address) = '\0';
    return text;
}

const char *cf_protocol_text(uint32_t proto)
{
    static const char *const names[] = {[0] = "any",      [CF_ICMP] = "icmp", [CF_TCP] = "tcp",
                                        [CF_UDP] = "udp", [CF_GRE] = "gre",   [CF_ESP] = "esp"};
    return proto <= CF_ESP && names[proto] ? names[proto] : "other";
}

json_t *cf_event_json(const char *event, uint64_t time)
{
    char text[CF_LONGEST_LINE];
    cf_put_time(text, time);
    return json_pack("{s:s, s:s}", "time", text, "event", event);
}

static json_t *prefixes_json(const struct cf_runs *runs)
{
    char first[CF_ADDRESS_TEXT];
    json_t *list = json_array();
    for (uint32_t n = 0; n < runs->count; n++) {
        int length = __builtin_clz(runs->runs[n].count | 1) + 1;
        cf_address_text(first, runs->runs[n].first);
        list = cf_json_append(list, json_sprintf("%s/%d", first, length));
    }
    return list;
}

static json_t *numbers_json(const uint32_t *numbers, uint32_t count)
{
    json_t *list = json_array();
    for (uint32_t n = 0; n < count; n++) {
        list = cf_json_append(list, json_integer(numbers[n]));
    }
    return list;
}

static json_t *ownership_json(const struct cf_carrier_config *config)
{
    const struct cf_ownership *ownership = &config->ownership;
    json_t *subscribers = json_array();
    for (uint32_t n = 0; n < config->settings.groups * ownership->row_count; n++) {
        subscribers = cf_json_append(subscribers, json_integer(ownership->subscribers[n]));
    }
    return json_pack(
        "{s:o, s:o, s:o, s:o}", "turns", numbers_json(ownership->first_groups, config->pool.count),
        "groups", numbers_json(ownership->serving_groups, config->settings.groups), "lanes",
        numbers_json(ownership->lane_rows, config->settings.lanes), "subscribers", subscribers);
}

static json_t *statics_json(const struct cf_carrier_config *config)
{
    char subscriber[CF_ADDRESS_TEXT];
    char public[CF_ADDRESS_TEXT];
    json_t *list = json_array();
    for (uint32_t n = 0; n < config->static_count; n++) {
        const struct cf_static *item = &config->statics[true][n];
        json_t *object = json_pack(
            "{s:s, s:s, s:I, s:s, s:I}", "protocol", cf_protocol_text(item->proto), "subscriber",
            cf_address_text(subscriber, item->ends[0].address), "inside_port",
            (json_int_t)item->ends[0].port, "public",
            cf_address_text(public, item->ends[1].address), "port", (json_int_t)item->ends[1].port);
        list = cf_json_append(list, object);
    }
    return list;
}

static json_t *nat_json(const struct cf_carrier_config *config)
{
    const struct cf_carrier_settings *settings = &config->settings;
    json_t *nat = json_pack(
        "{s:I, s:s, s:[I, I], s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:o}", "nat",
        (json_int_t)config->state, "name", config->name, "ports", (json_int_t)settings->low,
        (json_int_t)settings->high, "block", (json_int_t)settings->block, "range",
        (json_int_t)settings->range, "ranges", (json_int_t)settings->ranges, "skipped",
        (json_int_t)settings->skipped, "hosts", (json_int_t)settings->hosts, "rest",
        (json_int_t)settings->holddown, "groups", (json_int_t)settings->groups, "cuts",
        numbers_json(config->cuts, settings->lanes + 1));
    if (config->ownership.rearranged) {
        nat = cf_json_set(nat, "deal", ownership_json(config));
    }
    nat = cf_json_set(nat, "chain", json_string(config->allocation->name));
    nat = cf_json_set(nat, "subscribers", prefixes_json(&config->subscribers));
    nat = cf_json_set(nat, "pool", prefixes_json(&config->pool));
    return cf_json_set(nat, "static", statics_json(config));
}

char *cf_settings_line(const struct cf_catalog *catalog, cf_shard_set shards, uint32_t epoch,
                       uint64_t time)
{
    json_t *nats = json_array();
    for (uint32_t n = 0; n < catalog->config_count; n++) {
        nats = cf_json_append(nats, nat_json(catalog->configs[n]));
    }
    json_t *line = cf_json_set(cf_event_json("settings", time), "epoch", json_integer(epoch));
    line = cf_json_set(line, "shards", json_sprintf("%016" PRIx64, shards));
    return cf_json_line(cf_json_set(line, "nats", nats));
}
