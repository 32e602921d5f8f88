/* Reads the headers of a burst into columns, eight frames at a time.
 *
 * A column holds one word of every frame, so a few vector instructions test the whole burst.  The
 * same pass tells which frames are plain.
 */
#pragma once

#include "packet/burst.h"
#include "packet/tag.h"

/* No plain frame is shorter.  It is long enough for TCP, and shorter than any frame on a wire. */
enum { CF_SHORTEST_PLAIN = CF_IP_OPTIONS + CF_TCP_HEADER };

/* Runs what follows for each eight frames, from `at`, of which one at least is in `set`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `at` is declared here. */
#define CF_FOR_EACH_VECTOR(at, set)                                                                \
    for (size_t at = 0; at < CF_MAX_BURST; at += CF_VECTOR)                                        \
        if ((set) >> at & 0xff)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The eight frames from `at`.  Zeros stand in for those that are not `readable`. */
CF_INLINE const uint8_t *const *cf_eight_frames(const struct cf_burst *burst, size_t at,
                                                cf_set readable, const uint8_t *spare[CF_VECTOR])
{
    static const uint8_t zeros[CF_CACHE_LINE];
    if (CF_LIKELY((uint8_t)(readable >> at) == 0xff)) {
        return (const uint8_t *const *)&burst->frames[at];
    }
    for (size_t n = 0; n < CF_VECTOR; n++) {
        spare[n] = readable >> (at + n) & 1 ? burst->frames[at + n] : zeros;
    }
    return spare;
}

/* The four words from `offset` of eight frames, as they lie in memory. */
CF_INLINE void cf_read_words(const uint8_t *const *frames, size_t offset, cf_vector words[4])
{
    CF_UNROLL
    for (size_t n = 0; n < 4; n++) {
        words[n] = cf_vector_of_halves(frames[n] + offset, frames[n + 4] + offset);
    }
    cf_transpose(words);
}

/* The same, but the first word is the frame's first, which says whether its address is a group's.
 */
CF_INLINE void cf_read_first_and_words(const uint8_t *const *frames, size_t offset,
                                       cf_vector words[4])
{
    CF_UNROLL
    for (size_t n = 0; n < 4; n++) {
        cf_vector first = cf_vector_of_halves(frames[n], frames[n + 4]);
        cf_vector rest = cf_vector_of_halves(frames[n] + offset, frames[n + 4] + offset);
        words[n] = __builtin_shufflevector(first, rest, 0, 9, 10, 11, 4, 13, 14, 15);
    }
    cf_transpose(words);
}

CF_INLINE cf_vector cf_column_at(const struct cf_burst *burst, enum cf_column column, size_t at)
{
    return cf_vector_at(&burst->columns[column][at]);
}

/* `words` are those from the TTL on. */
CF_INLINE void cf_store_columns(struct cf_burst *burst, size_t at, const cf_vector words[4])
{
    CF_UNROLL
    for (size_t n = 0; n < 4; n++) {
        cf_store_vector(&burst->columns[CF_COLUMN_TTL + n][at], cf_vector_swapped(words[n]));
    }
}

/* Brings the columns of the plain frames in `set` up to date. */
CF_INLINE void cf_refresh_columns(struct cf_burst *burst, cf_set set)
{
    set &= burst->stale;
    if (CF_LIKELY(!set)) {
        return;
    }
    CF_FOR_EACH_VECTOR (at, set) {
        const uint8_t *spare[CF_VECTOR];
        cf_vector words[4];
        cf_read_words(cf_eight_frames(burst, at, burst->plain, spare), CF_IP_TTL, words);
        cf_store_columns(burst, at, words);
        burst->stale &= ~((cf_set)0xff << at);
    }
}

/* Not zero for a frame that is not IPv4, has options or is a fragment.  `first` and `second` are
 * the first two words of the IP header. */
CF_INLINE cf_vector cf_ip_exceptions(cf_vector first, cf_vector second)
{
    return ((first & 0xff) ^ 0x45) | (second & 0xff3f0000);
}

/* Not zero where cf_ip_is_valid would be false.  `rest` are the words from the TTL on. */
CF_INLINE cf_vector cf_ip_faults(cf_vector first, cf_vector second, const cf_vector rest[4],
                                 cf_vector ip_lengths)
{
    cf_vector whole = first + second + rest[0] + rest[1] + rest[2];
    cf_vector high =
        (first >> 16) + (second >> 16) + (rest[0] >> 16) + (rest[1] >> 16) + (rest[2] >> 16);
    cf_vector sum = whole - (high << 16) + high; /* Of all ten halves. */
    sum = (sum & 0xffff) + (sum >> 16);
    return (sum ^ 0xffff) | ((cf_vector_swapped(first) & 0xffff) ^ ip_lengths);
}

struct cf_reading {
    cf_set plain; /* As far as that is the same for every program. */
    cf_set valid; /* Of their IP headers. */
};

/* Reads the frames of `set`, which have so many bytes of tags.  Without tags it fills in the
 * columns too.  Unless `wants_valid`, it checks no IP header. */
CF_INLINE struct cf_reading cf_read_frames(struct cf_burst *burst, cf_set set, uint32_t tag_bytes,
                                           bool wants_valid)
{
    struct cf_reading reading = {0};
    CF_FOR_EACH_VECTOR (at, set) {
        const uint8_t *spare[CF_VECTOR];
        const uint8_t *const *frames = cf_eight_frames(burst, at, set, spare);
        cf_vector front[4]; /* The first word, the EtherType's, and the first two of IP. */
        cf_vector rest[4];
        cf_read_first_and_words(frames, tag_bytes + CF_IP_TTL - sizeof(cf_half_vector), front);
        cf_read_words(frames, tag_bytes + CF_IP_TTL, rest);
        cf_vector wrong = (front[0] & 1) | cf_ip_exceptions(front[2], front[3]);
        if (tag_bytes == 0) {
            cf_store_columns(burst, at, rest);
        }
        if (tag_bytes != CF_TAG_BYTES) { /* An MPLS label has no EtherType after it. */
            wrong |= front[1] >> 16 ^ __builtin_bswap16(CF_ETH_IPV4);
        }
        reading.plain |= (cf_set)cf_bits_of(wrong == 0) << at;
        if (wants_valid) {
            cf_vector ip_lengths = cf_vector_at(&burst->lengths[at]) - (tag_bytes + CF_IP);
            cf_vector faults = cf_ip_faults(front[2], front[3], rest, ip_lengths);
            reading.valid |= (cf_set)cf_bits_of(faults == 0) << at;
        }
    }
    return reading;
}

/* The frames of `set` that have the length of a plain one, under so many bytes of tags. */
CF_INLINE cf_set cf_of_plain_length(const struct cf_burst *burst, cf_set set, uint32_t tag_bytes,
                                    uint32_t longest)
{
    if (longest < CF_SHORTEST_PLAIN) {
        return 0;
    }
    return cf_set_in_range(set, burst->lengths, UINT32_MAX, CF_SHORTEST_PLAIN + tag_bytes,
                           longest - CF_SHORTEST_PLAIN);
}

struct cf_tagged_sets {
    cf_set classified;   /* Under a shard's VLAN tag, with a label that no rewriter has steered. */
    cf_set unclassified; /* Under the tag that says that the switch has not classified them. */
};

/* Reads the tags of the frames in `set`.  Each one's label is its origin, above any class. */
CF_INLINE struct cf_tagged_sets cf_read_tags(const struct cf_burst *burst, cf_set set,
                                             uint32_t labels[CF_MAX_BURST])
{
    struct cf_tagged_sets found = {0};
    CF_FOR_EACH_VECTOR (at, set) {
        const uint8_t *spare[CF_VECTOR];
        cf_vector words[4];
        cf_read_words(cf_eight_frames(burst, at, set, spare), CF_ETH_TYPE - 2, words);
        cf_flags has_vlan = words[0] >> 16 == __builtin_bswap16(CF_ETH_VLAN);
        cf_vector tag = cf_vector_swapped(words[1]); /* The VLAN id, above the next EtherType. */
        cf_vector label = cf_vector_swapped(words[2]);
        cf_vector kind = tag >> 16 & CF_TAG_KIND;
        cf_flags classified = has_vlan & (kind == CF_TAG_SHARD) & ((tag & 0xffff) == CF_ETH_MPLS) &
                              ((label & CF_LABEL_STEERED) == 0);
        cf_vector origin = tag >> 16 & (CF_ORIGINS - 1);
        cf_store_vector(&labels[at],
                        cf_select((cf_vector)classified, label >> 12, origin << CF_CLASS_BITS));
        found.classified |= (cf_set)cf_bits_of(classified) << at;
        found.unclassified |= (cf_set)cf_bits_of(has_vlan & (kind == CF_TAG_UNCLASSIFIED)) << at;
    }
    return found;
}
