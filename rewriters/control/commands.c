/* Parses a request, runs its command and sends the reply. */
#include "control/commands.h"

#define SUPERSEDED "a newer controller is in charge"

/* Every reply has the stats, so this command has nothing to add. */
const char *cf_cmd_stats(CF_UNUSED const struct cf_request *request)
{
    return NULL;
}

/* Once a controller has given its term, every command of one with a lower term is refused. */
const char *cf_cmd_term(const struct cf_request *request)
{
    if (request->count != 1 || request->numbers[0] < request->rewriter->term) {
        return SUPERSEDED;
    }
    request->client->term = request->rewriter->term = request->numbers[0];
    return NULL;
}

const char *cf_cmd_pulse(const struct cf_request *request)
{
    request->client->wants_heartbeat = true;
    return NULL;
}

void cf_add_found(const struct cf_request *request, json_t *item)
{
    *request->found = cf_json_append(*request->found, item);
}

/* Reads the numbers that follow the command's name, and cuts `line` down to that name. */
static bool parse_numbers(struct cf_request *request, char *line)
{
    for (char *at = line + strcspn(line, " "); *at;) {
        char *start = at + 1;
        *at = '\0';
        unsigned long long number = strtoull(start, &at, 10);
        if (at == start || number > UINT32_MAX || request->count == CF_MAX_NUMBERS ||
            (*at && *at != ' ')) {
            return false;
        }
        request->numbers[request->count++] = (uint32_t)number;
    }
    return true;
}

static const char *dispatch(struct cf_request *request, char *line)
{
#define CF_AS_COMMAND(name) {#name, cf_cmd_##name},
    static const struct {
        const char *name;
        const char *(*run)(const struct cf_request *);
    } commands[] = {CF_COMMANDS(CF_AS_COMMAND)};
    if (!parse_numbers(request, line)) {
        return "a command takes up to 160 numbers, with one space before each";
    }
    if (request->client->term && request->client->term < request->rewriter->term) {
        return SUPERSEDED;
    }
    for (size_t i = 0; i < RTE_DIM(commands); i++) {
        if (strcmp(line, commands[i].name) == 0) {
            return commands[i].run(request);
        }
    }
    return "unknown command";
}

bool cf_run_command(struct cf_request request, char *line, int socket)
{
    static struct cf_state_ids names;
    json_t *found = json_array();
    char *attached = NULL;
    size_t attached_size = 0;
    request.names = &names;
    request.found = &found;
    request.attached = open_memstream(&attached, &attached_size);
    const char *error = found && request.attached ? dispatch(&request, line) : CF_NO_MEMORY;
    if ((request.attached && (ferror(request.attached) | fclose(request.attached))) || !found) {
        error = CF_NO_MEMORY;
    }
    json_t *reply = error ? json_pack("{s:s}", "error", error) : cf_stats_json(request.rewriter);
    if (!error) {
        reply = cf_json_set(reply, "attached", json_integer((json_int_t)attached_size));
        reply = cf_json_set(reply, "found", json_incref(found));
    }
    char *text = cf_json_line(reply);
    bool sent = text && cf_send_all(socket, text, strlen(text)) &&
                (error || cf_send_all(socket, attached, attached_size));
    json_decref(found);
    free(attached);
    free(text);
    return sent;
}
