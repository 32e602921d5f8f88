#include "natlog/lines.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "io/clock.h"

/* A flood of new flows is a flood of lines, so these do without printf. */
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

/* RFC 3339, in UTC. */
static char *put_time(char *at, uint64_t time)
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
    at = put_time(stpcpy(at, "{\"time\":\""), time);
    return stpcpy(stpcpy(stpcpy(at, "\",\"event\":\""), event), "\"");
}

char *cf_mark_line(char *at, const char *event, uint64_t time)
{
    return stpcpy(put_start(at, event, time), "}\n");
}

char *cf_step_line(char *at, uint64_t from, uint64_t to)
{
    at = put_time(stpcpy(put_start(at, "clock_step", to), ",\"from\":\""), from);
    return stpcpy(at, "\"}\n");
}

static char *put_clock(char *at, const char *key, int64_t stepped, int64_t usual)
{
    return stepped == usual ? at : at + sprintf(at, ",\"%s\":%" PRId64, key, stepped);
}

char *cf_entry_line(char *at, const struct cf_entry *entry, int64_t stepped)
{
#define CF_AS_EVENT(name, text, number) text,
    static const char *const events[] = {CF_NEWS(CF_AS_EVENT)};
    bool single = entry->news == CF_NEWS_MAP || entry->news == CF_NEWS_UNMAP;
    bool block = entry->news == CF_NEWS_BLOCK || entry->news == CF_NEWS_UNBLOCK;
    int64_t then = cf_stepped_at(entry->time);
    at = put_start(at, events[entry->news], entry->time + (uint64_t)then);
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
    } else if (entry->limit) {
        at = put_number(stpcpy(at, ",\"limit\":"), entry->limit, 1);
    }
    if (entry->news == CF_NEWS_UNMAP || entry->news == CF_NEWS_UNBLOCK) {
        then = cf_stepped_at(entry->since);
        at = put_time(stpcpy(at, ",\"since\":\""), entry->since + (uint64_t)then);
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
    static const char *const names[] = {
        [0] = "any", [CF_ICMP] = "icmp", [CF_TCP] = "tcp", [CF_UDP] = "udp"};
    return proto <= CF_UDP && names[proto] ? names[proto] : "other";
}

static void print_runs(FILE *out, const char *name, const struct cf_runs *runs)
{
    char first[CF_ADDRESS_TEXT];
    (void)fprintf(out, ",\"%s\":[", name);
    for (uint32_t n = 0; n < runs->count; n++) {
        (void)fprintf(out, "%s\"%s/%d\"", n ? "," : "", cf_address_text(first, runs->runs[n].first),
                      __builtin_clz(runs->runs[n].count | 1) + 1);
    }
    (void)fputc(']', out);
}

static void print_numbers(FILE *out, const char *before, const uint32_t *numbers, uint32_t count)
{
    (void)fprintf(out, "%s[", before);
    for (uint32_t n = 0; n < count; n++) {
        (void)fprintf(out, "%s%u", n ? "," : "", numbers[n]);
    }
    (void)fputc(']', out);
}

static void print_deal(FILE *out, const struct cf_carrier_config *config)
{
    const struct cf_deal *deal = &config->deal;
    uint32_t subscribers[CF_SHARDS];
    for (uint32_t n = 0; n < CF_SHARDS; n++) {
        subscribers[n] = deal->subscribers[n];
    }
    print_numbers(out, ",\"deal\":{\"turns\":", deal->turns, config->pool.count);
    print_numbers(out, ",\"groups\":", deal->heirs, config->is.groups);
    print_numbers(out, ",\"lanes\":", deal->lane_rows, config->is.lanes);
    print_numbers(out, ",\"subscribers\":", subscribers, config->is.groups * deal->row_count);
    (void)fputc('}', out);
}

static void print_layout(FILE *out, const struct cf_carrier_config *config)
{
    const struct cf_carrier_settings *is = &config->is;
    char texts[2][CF_ADDRESS_TEXT];
    (void)fprintf(out,
                  "{\"nat\":%u,\"name\":\"%s\",\"ports\":[%u,%u],\"block\":%u,\"range\":%u,"
                  "\"ranges\":%u,\"skipped\":%u,\"hosts\":%u,\"rest\":%u,\"groups\":%u",
                  config->state, config->name, is->low, is->high, is->block, is->range, is->ranges,
                  is->skipped, is->hosts, is->rest, is->groups);
    print_numbers(out, ",\"cuts\":", config->cuts, is->lanes + 1);
    if (config->deal.rearranged) {
        print_deal(out, config);
    }
    (void)fprintf(out, ",\"chain\":\"%s\"", config->allocation->name);
    print_runs(out, "subscribers", &config->subscribers);
    print_runs(out, "pool", &config->pool);
    (void)fputs(",\"static\":[", out);
    for (uint32_t n = 0; n < config->static_count; n++) {
        const struct cf_static *item = &config->statics[true][n];
        (void)fprintf(out,
                      "%s{\"protocol\":\"%s\",\"subscriber\":\"%s\",\"inside_port\":%u,"
                      "\"public\":\"%s\",\"port\":%u}",
                      n ? "," : "", cf_protocol_text(item->proto),
                      cf_address_text(texts[0], item->ends[0].address), item->ends[0].port,
                      cf_address_text(texts[1], item->ends[1].address), item->ends[1].port);
    }
    (void)fputs("]}", out);
}

char *cf_settings_line(const struct cf_catalog *catalog, cf_shard_set shards, uint32_t epoch,
                       uint64_t time)
{
    char start[CF_LONGEST_LINE];
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out) {
        return NULL;
    }
    put_start(start, "settings", time);
    (void)fprintf(out, "%s,\"epoch\":%u,\"shards\":\"%016" PRIx64 "\",\"nats\":[", start, epoch,
                  shards);
    for (uint32_t n = 0; n < catalog->config_count; n++) {
        (void)fputs(n ? "," : "", out);
        print_layout(out, catalog->configs[n]);
    }
    (void)fputs("]}\n", out);
    if (fclose(out) != 0) {
        free(text);
        return NULL;
    }
    return text;
}
