/* The commands that edit and read run-time tables. */
#include <stdlib.h>

#include "control/commands.h"

enum { CHAIN, STAMP, STEP, GROUP_BYTES }; /* The numbers of `table`. */
enum { FIRST_ENTRY = CHAIN + 1 };         /* That of `page`. */
enum { EDIT, BEGIN, MORE, END };

/* What the control thread knows of a table, besides what the cores see. */
struct record {
    json_t *name; /* NULL unless the table exists. */
    uint32_t chain, stamp, version;
    struct cf_table *draft;          /* The table that is being built aside... */
    const struct cf_client *drafter; /* ...and the client that began it. */
};

static struct record records[CF_MAX_TABLES]; /* By cf_state_ids. */

bool cf_read_table_request(const struct cf_request *request, uint32_t chain,
                           struct cf_table_request *about)
{
    const struct cf_state_ids *names = request->names;
    const struct cf_tables *tables = request->rewriter->tables;
    size_t length = strlen((const char *)request->body);
    if (length == 0 || length > CF_LONGEST_TABLE_NAME || length == request->body_size) {
        return false;
    }
    *about = (struct cf_table_request){.identity = cf_table_identity(chain, request->body, length),
                                       .rest = request->body + length + 1,
                                       .rest_size = request->body_size - length - 1};
    while (about->id < names->table_count && names->tables[about->id] != about->identity) {
        about->id++;
    }
    about->live = about->id < CF_MAX_TABLES ? tables->by_id[about->id] : NULL;
    return true;
}

/* As above, for a command that has so many numbers, and the chain first. */
static bool read_request(const struct cf_request *request, uint32_t count,
                         struct cf_table_request *about)
{
    return request->count == count &&
           cf_read_table_request(request, request->numbers[CHAIN], about);
}

/* Puts `table`, or nothing, in effect on every core, and frees the version that it replaces. */
static const char *publish(struct cf_rewriter *rewriter, uint32_t id, struct cf_table *table)
{
    struct cf_tables *old = rewriter->tables;
    struct cf_tables *new = malloc(sizeof *new);
    if (!new) {
        return CF_NO_MEMORY;
    }
    memcpy((void *)new->by_id, (void *)old->by_id, sizeof new->by_id);
    new->by_id[id] = table;
    new->version = records[id].version = old->version + 1;
    cf_switch_tables(rewriter, new);
    if (rewriter
            ->stopping) { /* An lcore may still use the old version, so this is the last edit. */
        return NULL;
    }
    cf_table_free(old->by_id[id], table);
    free(old);
    return NULL;
}

static void drop_draft(struct record *record)
{
    cf_table_free(record->draft, NULL);
    record->draft = NULL;
    record->drafter = NULL;
}

void cf_drop_drafts(const struct cf_client *client)
{
    for (struct record *record = records; record < records + CF_MAX_TABLES; record++) {
        if (record->drafter == client) {
            drop_draft(record);
        }
    }
}

/* Makes the change, and puts the result aside or in effect, as the step says. */
static const char *take_step(const struct cf_request *request, const struct cf_table_request *about)
{
    size_t group_bytes = request->numbers[GROUP_BYTES];
    const struct cf_table_change change = {about->rest, group_bytes, about->rest + group_bytes,
                                           (about->rest_size - group_bytes) / sizeof(cf_entry)};
    struct record *record = &records[about->id];
    uint32_t step = request->numbers[STEP];
    bool goes_on = step == MORE || step == END;
    if (goes_on && record->drafter != request->client) {
        return "this connection has not begun that table";
    }
    const struct cf_table *base = step == EDIT ? about->live : NULL;
    base = goes_on ? record->draft : base;
    const char *error = NULL;
    struct cf_table *table = cf_table_edit(base, &change, &error);
    if (table && (step == EDIT || step == END)) {
        error = publish(request->rewriter, about->id, table);
    }
    if (error) {
        cf_table_free(table, base);
    } else if (step != EDIT) {
        cf_table_free(record->draft, table);
        record->draft = step == END ? NULL : table;
        record->drafter = step == END ? NULL : request->client;
    }
    return error;
}

const char *cf_cmd_table(const struct cf_request *request)
{
    const uint32_t *numbers = request->numbers;
    struct cf_state_ids *names = request->names;
    struct cf_table_request about;
    if (!read_request(request, GROUP_BYTES + 1, &about) || numbers[STEP] > END ||
        numbers[GROUP_BYTES] > about.rest_size ||
        (about.rest_size - numbers[GROUP_BYTES]) % sizeof(cf_entry)) {
        return "table takes a chain, stamp, step and size, and a name, groups and edits";
    }
    if (request->rewriter->stopping) {
        return CF_STOPPING;
    }
    uint32_t id = about.id;
    if (id == CF_MAX_TABLES) {
        return "too many tables have been loaded; restart the rewriter";
    }
    json_t *name = json_string((const char *)request->body);
    const char *error = name ? take_step(request, &about) : "a table's name must be UTF-8";
    if (!error && id == names->table_count) {
        names->tables[names->table_count++] = about.identity;
    }
    if (!error && (numbers[STEP] == EDIT || numbers[STEP] == END)) {
        json_decref(records[id].name);
        records[id].name = json_incref(name);
        records[id].chain = numbers[CHAIN];
        records[id].stamp = numbers[STAMP];
    }
    json_decref(name);
    return error;
}

const char *cf_cmd_forget(const struct cf_request *request)
{
    struct cf_table_request about;
    if (!read_request(request, 1, &about)) {
        return "forget takes a chain, and a name";
    }
    uint32_t id = about.id;
    const char *error = about.live ? publish(request->rewriter, id, NULL) : NULL;
    if (!error && id < CF_MAX_TABLES) {
        drop_draft(&records[id]);
        json_decref(records[id].name);
        records[id] = (struct record){0};
    }
    return error;
}

/* Writes the groups as `table` takes them.  Returns their size. */
static size_t write_groups(const struct cf_groups *groups, FILE *out)
{
    size_t size = 0;
    for (uint32_t n = 0; groups && n < groups->end; n++) {
        const uint32_t head[] = {n, groups->starts[n + 1] - groups->starts[n]};
        if (head[1]) {
            size += fwrite(head, 1, sizeof head, out);
            size += fwrite(&groups->buckets[groups->starts[n]], 1,
                           head[1] * sizeof *groups->buckets, out);
        }
    }
    return size;
}

/* Writes one page of the entries, after passing over the first `skipped`. */
static void write_entries(const struct cf_table *table, size_t skipped, FILE *out)
{
    size_t room = CF_MAX_EDITS;
    for (size_t n = 0; n <= CF_BLOCKS && room; n++) {
        const struct cf_entries *list =
            n ? table->trie->lists[table->root->leaf[n - 1]] : table->wide;
        size_t count = list ? list->count : 0;
        if (count > skipped) {
            room -= fwrite(list->sorted + skipped, sizeof(cf_entry), RTE_MIN(count - skipped, room),
                           out);
        }
        skipped -= RTE_MIN(skipped, count);
    }
}

const char *cf_cmd_page(const struct cf_request *request)
{
    struct cf_table_request about;
    if (!read_request(request, FIRST_ENTRY + 1, &about)) {
        return "page takes a chain and the number of an entry, and a name";
    }
    const struct cf_table *table = about.live;
    struct record record = table ? records[about.id] : (struct record){0};
    uint32_t first = request->numbers[FIRST_ENTRY];
    size_t group_bytes = table && first == 0 ? write_groups(table->groups, request->attached) : 0;
    if (cf_has_prefixes(table)) {
        write_entries(table, first, request->attached);
    }
    cf_add_found(request, json_pack("{s:I, s:I, s:I, s:I}", "stamp", (json_int_t)record.stamp,
                                    "version", (json_int_t)record.version, "prefixes",
                                    (json_int_t)(table ? table->prefix_count : 0), "group_bytes",
                                    (json_int_t)group_bytes));
    return NULL;
}

const char *cf_cmd_lookup(const struct cf_request *request)
{
    struct cf_table_request about;
    if (!read_request(request, 1, &about) || about.rest_size % sizeof(uint32_t) ||
        about.rest_size > CF_MAX_EDITS * sizeof(uint32_t)) {
        return "lookup takes a chain, and a name and up to 131072 addresses";
    }
    for (size_t at = 0; at < about.rest_size; at += sizeof(uint32_t)) {
        uint16_t value = (uint16_t)cf_table_value(about.live, cf_load32(about.rest + at));
        (void)fwrite(&value, sizeof value, 1, request->attached);
    }
    return NULL;
}

json_t *cf_tables_json(const struct cf_rewriter *rewriter)
{
    const struct cf_tables *tables = rewriter->tables;
    json_t *all = json_array();
    for (uint32_t id = 0; id < CF_MAX_TABLES; id++) {
        const struct cf_table *table = tables->by_id[id];
        if (table) {
            all = cf_json_append(
                all, json_pack("{s:I, s:O, s:I, s:I, s:I}", "chain", (json_int_t)records[id].chain,
                               "name", records[id].name, "stamp", (json_int_t)records[id].stamp,
                               "prefixes", (json_int_t)table->prefix_count, "bytes",
                               (json_int_t)cf_table_bytes(table)));
        }
    }
    return all;
}
