/* Sends the log's entries to a collector as IPFIX NAT events (RFC 7011 and RFC 8158), by UDP.
 *
 * It never waits.  A message that is lost leaves a gap in the sequence numbers.
 */
#pragma once

#include <sys/socket.h>

#include "carrier_nat/journal.h"
#include "io/settings.h"

enum { CF_LONGEST_MESSAGE = 1400 };

struct cf_ipfix {
    int socket; /* Negative if there is no collector. */
    struct sockaddr_storage collector;
    socklen_t collector_size;
    bool connected;
    uint32_t domain;
    uint32_t sequence, records; /* Before the message at hand, and in it. */
    uint32_t size, set_at, set;
    uint64_t templates_due;
    _Atomic uint64_t unsent;
    uint8_t message[CF_LONGEST_MESSAGE];
};

void cf_ipfix_open(struct cf_ipfix *ipfix, const struct cf_settings *options);
void cf_ipfix_close(const struct cf_ipfix *ipfix);
void cf_ipfix_add(struct cf_ipfix *ipfix, const struct cf_nat_event *entry, uint64_t time);
void cf_ipfix_send(struct cf_ipfix *ipfix, uint64_t time);
