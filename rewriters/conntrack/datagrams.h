/* What both paths know of the connections of every protocol but TCP. */
#pragma once

#include "conntrack/connections.h"

/* Whether a UDP header's length is possible in a datagram with so many transport bytes. */
CF_INLINE bool cf_udp_fits(const uint8_t *header, uint32_t size)
{
    uint32_t length = cf_load_be16(header + CF_UDP_LENGTH);
    return length >= CF_UDP_HEADER && length <= size;
}

/* Whether a packet now makes it a stream, which one prompt answer does not. */
CF_INLINE bool cf_is_due_for_confirming(const struct cf_record *connection, uint32_t now)
{
    return (connection->flags & (CF_REPLIED | CF_CONFIRMED)) == CF_REPLIED &&
           now - connection->opened > CF_CONFIRMING_TICKS;
}

CF_INLINE uint32_t cf_datagram_timeout(const struct cf_conntrack_config *config,
                                       const struct cf_record *connection)
{
    uint8_t proto = cf_key_proto(connection->key);
    if (proto == CF_UDP) {
        return config
            ->timeouts[connection->flags & CF_CONFIRMED ? CF_IDLE_UDP_STREAM : CF_IDLE_UDP];
    }
    return config->timeouts[proto == CF_ICMP ? CF_IDLE_ICMP : CF_IDLE_OTHER];
}
