#include "automaton.h"

#include <ctype.h>
#include <stdlib.h>

/* Stands for a state.  The search ends at the first match, so nothing lies beyond one. */
#define FOUND UINT32_MAX

static size_t choose_columns(struct automaton *automaton, const struct pattern *patterns,
                             size_t count, bool fold)
{
    size_t total = 0;
    *automaton = (struct automaton){.width = 1};
    for (size_t n = 0; n < count; n++) {
        total += patterns[n].length;
        for (size_t i = 0; i < patterns[n].length; i++) {
            uint8_t byte = patterns[n].bytes[i];
            if (!automaton->columns[byte]) {
                uint16_t column = (uint16_t)automaton->width++;
                automaton->columns[fold ? tolower(byte) : byte] = column;
                automaton->columns[fold ? toupper(byte) : byte] = column;
            }
        }
    }
    return total;
}

static void insert(struct automaton *automaton, const struct pattern *pattern, uint32_t *rows)
{
    uint32_t state = 0;
    for (size_t i = 0; i < pattern->length && state != FOUND; i++) {
        uint32_t *edge = &automaton->next[state + automaton->columns[pattern->bytes[i]]];
        if (i + 1 == pattern->length) {
            *edge = FOUND;
        } else if (!*edge) {
            *edge = (*rows)++ * automaton->width;
        }
        state = *edge;
    }
}

struct visit {
    uint32_t state;
    uint32_t fallback; /* The state of the longest proper suffix of its text. */
};

/* Breadth first, so that the row of a state's fallback is complete before its own. */
static void complete(struct automaton *automaton, struct visit *queue)
{
    size_t end = 0;
    queue[end++] = (struct visit){0, 0};
    for (size_t at = 0; at < end; at++) {
        for (uint32_t column = 0; column < automaton->width; column++) {
            uint32_t *edge = &automaton->next[queue[at].state + column];
            uint32_t fallback = at ? automaton->next[queue[at].fallback + column] : 0;
            if (!*edge || fallback == FOUND) {
                *edge = fallback;
            } else if (*edge != FOUND) {
                queue[end++] = (struct visit){*edge, fallback};
            }
        }
    }
}

bool automaton_build(struct automaton *automaton, const struct pattern *patterns, size_t count,
                     bool fold)
{
    size_t most = choose_columns(automaton, patterns, count, fold) + 1;
    if (most >= FOUND / automaton->width) {
        return false;
    }
    struct visit *queue = calloc(most, sizeof *queue);
    automaton->next = queue ? calloc(most * automaton->width, sizeof *automaton->next) : NULL;
    if (automaton->next) {
        uint32_t rows = 1;
        for (size_t n = 0; n < count; n++) {
            insert(automaton, &patterns[n], &rows);
        }
        complete(automaton, queue);
    }
    free(queue);
    return automaton->next != NULL;
}

bool automaton_finds(const struct automaton *automaton, const uint8_t *text, size_t length)
{
    uint32_t state = 0;
    for (size_t i = 0; i < length && state != FOUND; i++) {
        state = automaton->next[state + automaton->columns[text[i]]];
    }
    return state == FOUND;
}
