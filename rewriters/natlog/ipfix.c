#include "natlog/ipfix.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

#include "io/clock.h"

enum { VERSION = 10, HEADER = 16, SET_HEADER = 4, TEMPLATE_SET = 2, FIRST_TEMPLATE = 256 };
enum { LONGEST_RECORD = 32, TEMPLATES_APART_MS = 30000 };
enum { ALL_ENTRIES = 1, ENTRIES_PER_USER = 3 }; /* Values of natQuotaExceededEvent. */

/* Information elements, by their numbers at IANA. */
enum element {
    PROTOCOL = 4,
    INSIDE_PORT = 7,
    INSIDE = 8,
    REMOTE = 12,
    PUBLIC = 225,
    PUBLIC_PORT = 227,
    EVENT = 230,
    POOL = 283,
    TIME = 323,
    FIRST_PORT = 361,
    LAST_PORT = 362,
    WHICH_QUOTA = 466,
    MAX_ENTRIES = 471,
    MAX_PER_USER = 473,
};

enum { BINDING, BLOCK, POOL_EMPTY, ADDRESS_FULL, QUOTA, FULL, SESSION, TEMPLATES };

/* The fields of each template, up to a 0. */
static const enum element FIELDS[TEMPLATES][9] = {
    [BINDING] = {TIME, EVENT, INSIDE, PUBLIC, PROTOCOL, INSIDE_PORT, PUBLIC_PORT},
    [BLOCK] = {TIME, EVENT, INSIDE, PUBLIC, FIRST_PORT, LAST_PORT},
    [POOL_EMPTY] = {TIME, EVENT, POOL},
    [ADDRESS_FULL] = {TIME, EVENT, PUBLIC, PROTOCOL},
    [QUOTA] = {TIME, EVENT, WHICH_QUOTA, MAX_PER_USER, INSIDE},
    [FULL] = {TIME, EVENT, WHICH_QUOTA, MAX_ENTRIES},
    [SESSION] = {TIME, EVENT, INSIDE, PUBLIC, PROTOCOL, INSIDE_PORT, PUBLIC_PORT, REMOTE},
};

static const uint8_t TEMPLATE_OF[] = {
    [CF_NAT_EVENT_MAP] = BINDING,           [CF_NAT_EVENT_UNMAP] = BINDING,
    [CF_NAT_EVENT_BLOCK] = BLOCK,           [CF_NAT_EVENT_UNBLOCK] = BLOCK,
    [CF_NAT_EVENT_QUOTA] = QUOTA,           [CF_NAT_EVENT_FULL] = FULL,
    [CF_NAT_EVENT_NO_ADDRESS] = POOL_EMPTY, [CF_NAT_EVENT_NO_PORT] = ADDRESS_FULL,
    [CF_NAT_EVENT_TUNNEL] = SESSION,        [CF_NAT_EVENT_UNTUNNEL] = SESSION,
};

struct field {
    uint32_t size;
    uint64_t value;
};

static struct field field_of(const struct cf_nat_event *entry, enum element element)
{
#define CF_AS_NUMBER(name, text, number) number,
    static const uint8_t events[] = {CF_NAT_EVENTS(CF_AS_NUMBER)};
    switch (element) {
    case TIME:
        return (struct field){8, entry->time + (uint64_t)cf_stepped_at(entry->time)};
    case EVENT:
        return (struct field){1, events[entry->type]};
    case PROTOCOL:
        return (struct field){1, entry->proto};
    case INSIDE:
        return (struct field){4, entry->inside};
    case PUBLIC:
        return (struct field){4, entry->public};
    case REMOTE:
        return (struct field){4, entry->remote};
    case INSIDE_PORT:
        return (struct field){2, entry->inside_port};
    case PUBLIC_PORT:
    case FIRST_PORT:
        return (struct field){2, entry->port};
    case LAST_PORT:
        return (struct field){2, entry->last_port};
    case POOL:
        return (struct field){4, entry->state};
    case WHICH_QUOTA:
        return (struct field){4, entry->type == CF_NAT_EVENT_FULL ? ALL_ENTRIES : ENTRIES_PER_USER};
    default:
        return (struct field){4, entry->limit};
    }
}

static uint32_t put(uint8_t *message, uint32_t at, uint32_t size, uint64_t value)
{
    for (uint32_t n = 0; n < size; n++) {
        message[at + n] = (uint8_t)(value >> 8 * (size - 1 - n));
    }
    return at + size;
}

void cf_ipfix_open(struct cf_ipfix *ipfix, const struct cf_settings *options)
{
    *ipfix = (struct cf_ipfix){.socket = -1, .domain = options->ipfix_domain, .size = HEADER};
    if (!options->ipfix) {
        return;
    }
    char host[64];
    const char *colon = strrchr(options->ipfix, ':');
    int brackets = options->ipfix[0] == '[' ? 1 : 0; /* Around an IPv6 address. */
    int length = colon ? (int)(colon - options->ipfix) - 2 * brackets : 0;
    (void)snprintf(host, sizeof host, "%.*s", length < 0 ? 0 : length, options->ipfix + brackets);
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                                   .ai_socktype = SOCK_DGRAM};
    struct addrinfo *found = NULL;
    if (!colon || !colon[1] || getaddrinfo(host, colon + 1, &hints, &found) != 0) {
        cf_die("--ipfix must be an address and a port, such as 192.0.2.9:4739");
    }
    memcpy(&ipfix->collector, found->ai_addr, ipfix->collector_size = found->ai_addrlen);
    ipfix->socket = socket(found->ai_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    freeaddrinfo(found);
    if (ipfix->socket < 0) {
        cf_die("cannot make a socket for --ipfix: %s", strerror(errno));
    }
}

void cf_ipfix_close(const struct cf_ipfix *ipfix)
{
    if (ipfix->socket >= 0) {
        close(ipfix->socket);
    }
}

static void start_set(struct cf_ipfix *ipfix, uint32_t set)
{
    ipfix->set = set;
    ipfix->set_at = ipfix->size;
    ipfix->size = put(ipfix->message, ipfix->size, 2, set) + 2;
}

static void extend_set(struct cf_ipfix *ipfix, uint32_t size, uint64_t value)
{
    ipfix->size = put(ipfix->message, ipfix->size, size, value);
    put(ipfix->message, ipfix->set_at + 2, 2, ipfix->size - ipfix->set_at);
}

static void add_templates(struct cf_ipfix *ipfix)
{
    start_set(ipfix, TEMPLATE_SET);
    for (uint32_t n = 0; n < TEMPLATES; n++) {
        uint32_t count = 0;
        while (FIELDS[n][count]) {
            count++;
        }
        extend_set(ipfix, 2, FIRST_TEMPLATE + n);
        extend_set(ipfix, 2, count);
        for (const enum element *element = FIELDS[n]; *element; element++) {
            extend_set(ipfix, 2, *element);
            extend_set(ipfix, 2, field_of(&(struct cf_nat_event){0}, *element).size);
        }
    }
}

void cf_ipfix_add(struct cf_ipfix *ipfix, const struct cf_nat_event *entry, uint64_t time)
{
    if (ipfix->socket < 0) {
        return;
    }
    if (ipfix->size + SET_HEADER + LONGEST_RECORD > CF_LONGEST_MESSAGE) {
        cf_ipfix_send(ipfix, time);
    }
    bool went_back = ipfix->templates_due > time + TEMPLATES_APART_MS; /* A manual clock may. */
    if (ipfix->size == HEADER && (time >= ipfix->templates_due || went_back)) {
        ipfix->templates_due = time + TEMPLATES_APART_MS;
        add_templates(ipfix);
    }
    uint32_t template = TEMPLATE_OF[entry->type];
    if (ipfix->set != FIRST_TEMPLATE + template) {
        start_set(ipfix, FIRST_TEMPLATE + template);
    }
    /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Branch): each row is filled with zeros. */
    for (size_t n = 0; n < sizeof *FIELDS / sizeof **FIELDS && FIELDS[template][n]; n++) {
        struct field field = field_of(entry, FIELDS[template][n]);
        extend_set(ipfix, field.size, field.value);
    }
    ipfix->records++;
}

/* The socket is connected, so that it hears when nothing listens.  That fails the next message. */
static bool deliver(struct cf_ipfix *ipfix)
{
    ipfix->connected =
        ipfix->connected ||
        connect(ipfix->socket, (struct sockaddr *)&ipfix->collector, ipfix->collector_size) == 0;
    return ipfix->connected && send(ipfix->socket, ipfix->message, ipfix->size, 0) >= 0;
}

void cf_ipfix_send(struct cf_ipfix *ipfix, uint64_t time)
{
    if (ipfix->records == 0) {
        return;
    }
    uint32_t at = put(ipfix->message, put(ipfix->message, 0, 2, VERSION), 2, ipfix->size);
    uint64_t wall = time + (uint64_t)cf_stepped_at(time);
    at = put(ipfix->message, put(ipfix->message, at, 4, wall / 1000), 4, ipfix->sequence);
    put(ipfix->message, at, 4, ipfix->domain);
    if (!deliver(ipfix)) {
        ipfix->unsent += ipfix->records;
        ipfix->templates_due = time; /* The collector may be starting afresh. */
    }
    ipfix->sequence += ipfix->records;
    ipfix->records = ipfix->set = 0;
    ipfix->size = HEADER;
}
