/* What the loader's files share.  docs/formats.md describes the program file that they read. */
#pragma once

#include "datapath/program.h"

#define ADDRESS_SET UINT32_MAX

struct run_time_table {
    uint32_t state; /* The state table that its ROUTE actions name, or ADDRESS_SET. */
    uint16_t id;    /* From cf_state_ids. */
};

/* A cursor in the file.  After the first error every word reads as 0, and every loop ends. */
struct reader {
    const uint8_t *at, *end;
    const char *error;
    struct cf_program *program;
    struct cf_state_ids *names;
    uint32_t port_count, list_count;
    uint32_t *capacities; /* By state table. */
    struct cf_classifier *lists;
    uint32_t *outcome_counts; /* By list. */
    uint32_t run_time_count;
    struct run_time_table *run_time;
};

static inline void require(struct reader *in, bool holds, const char *otherwise)
{
    if (!holds && !in->error) {
        in->error = otherwise;
    }
}

static inline uint32_t word(struct reader *in)
{
    require(in, in->end - in->at >= 4, "the program is cut short");
    if (in->error) {
        return 0;
    }
    in->at += 4;
    return cf_load32(in->at - 4);
}

static inline uint32_t below(struct reader *in, uint64_t limit)
{
    uint32_t value = word(in);
    require(in, value < limit, "a number in the program is out of range");
    return in->error ? 0 : value;
}

/* Reads the count of items that follow, which cannot exceed the words that are left. */
static inline uint32_t count(struct reader *in)
{
    return below(in, (uint64_t)(in->end - in->at) / 4);
}

static inline void *allocate(struct reader *in, size_t items, size_t size)
{
    void *memory = cf_arena_alloc(&in->program->arena, items + 1, size);
    require(in, memory != NULL, "there is no memory for the program");
    return memory;
}

static inline struct cf_nat_rule *nat_rule_at(struct reader *in)
{
    return &in->program->rules[below(in, in->program->rule_count)];
}

static inline uint8_t rack_port(const struct reader *in, uint32_t port)
{
    return in->program->allocation.port_count ? in->program->allocation.ports[port] : (uint8_t)port;
}

/* Sets field 0 to 3 (src, dst, sport, dport) of `tuple`, and takes it out of `kept`. */
static inline void set_field(struct cf_key *tuple, struct cf_key *kept, int field, uint32_t value)
{
    if (field < 2) {
        tuple->addresses |= (uint64_t)__builtin_bswap32(value) << 32 * field;
        kept->addresses &= ~((uint64_t)0xffffffff << 32 * field);
    } else {
        tuple->rest |= (uint64_t)__builtin_bswap16((uint16_t)value) << 16 * (field - 2);
        kept->rest &= ~((uint64_t)0xffff << 16 * (field - 2));
    }
}

void cf_read_list(struct reader *in, uint32_t number);
void cf_read_node(struct reader *in, struct cf_node *node);
struct cf_link cf_read_link(struct reader *in);
