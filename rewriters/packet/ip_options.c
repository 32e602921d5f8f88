/* What a gateway does to IP options: Record Route and Timestamp (RFC 791, section 3.1). */
#include "packet/ip_options.h"

#include <time.h>

#include "packet/edit.h"

enum { RECORD_ROUTE = 7, TIMESTAMP = 68, STAMPS_ONLY = 0, WITH_ADDRESSES = 1, PRESPECIFIED = 3 };

static uint32_t milliseconds_since_midnight(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now); /* The vDSO serves this without a system call. */
    return (uint32_t)(now.tv_sec % 86400 * 1000 + now.tv_nsec / 1000000);
}

static void append(uint8_t *option, uint32_t value)
{
    cf_store32(option + option[2] - 1, __builtin_bswap32(value));
    option[2] += 4;
}

static bool record_route(uint8_t *option, int size, uint32_t address)
{
    if (size < 3) {
        return false;
    }
    int slot = option[2] - 1;
    if (slot >= 3 && slot + 4 <= size) {
        append(option, address);
        return true;
    }
    return slot == size;
}

static bool timestamp(uint8_t *option, int size, const uint32_t *addresses, uint32_t count)
{
    if (size < 4 || option[2] < 5) {
        return false;
    }
    int slot = option[2] - 1;
    int flavour = option[3] & 15;
    bool fits = slot + (flavour == STAMPS_ONLY ? 4 : 8) <= size;
    if (flavour == PRESPECIFIED) {
        for (uint32_t i = 0; fits && i < count; i++) {
            if (__builtin_bswap32(cf_load32(option + slot)) == addresses[i]) {
                append(option, addresses[i]);
                append(option, milliseconds_since_midnight());
                break;
            }
        }
        return fits;
    }
    if (flavour > WITH_ADDRESSES || (!fits && option[3] >= 0xf0)) {
        return false;
    }
    if (!fits) {
        option[3] += 0x10; /* The overflow count. */
        return true;
    }
    if (flavour == WITH_ADDRESSES) {
        append(option, addresses[0]);
    }
    append(option, milliseconds_since_midnight());
    return true;
}

/* Which byte of a malformed option is to blame: its length, a timestamp's flags, or its pointer. */
static int faulty_byte(const uint8_t *option, int size)
{
    if (size < 0) {
        return 1;
    }
    bool flags =
        size >= 4 && option[0] == TIMESTAMP && option[2] >= 5 && (option[3] & 15) != PRESPECIFIED;
    return flags ? 3 : 2;
}

bool cf_options_fill_for(struct cf_packet *packet, const uint32_t *addresses, uint32_t count)
{
    const uint8_t *end = packet->data + packet->transport;
    uint8_t *option = packet->data + CF_IP_OPTIONS;
    bool touched = false;
    for (int size; (size = cf_option_size(option, end)) != 0; option += size) {
        if (size < 0 || (option[0] == RECORD_ROUTE && !record_route(option, size, addresses[0])) ||
            (option[0] == TIMESTAMP && !timestamp(option, size, addresses, count))) {
            packet->fault = (uint8_t)(option - packet->data - CF_IP + faulty_byte(option, size));
            return false;
        }
        touched |= option[0] == RECORD_ROUTE || option[0] == TIMESTAMP;
    }
    if (touched) {
        cf_checksum_header(packet->data);
    }
    return true;
}

bool cf_options_fill(struct cf_packet *packet, const struct cf_edit *edit)
{
    const uint32_t *gateway = edit->gateways;
    for (uint32_t i = 0; i < edit->gateway_count; i++, gateway += 1 + gateway[0]) {
        if (!cf_options_fill_for(packet, gateway + 1, gateway[0])) {
            return false;
        }
    }
    return true;
}

bool cf_options_pass(const struct cf_packet *packet, const struct cf_edit *edit)
{
    if (packet->transport <= CF_IP_OPTIONS) {
        return true;
    }
    uint8_t header[CF_IP + 4 * 15];
    struct cf_packet copy = *packet;
    copy.data = memcpy(header, packet->data, packet->transport);
    return cf_options_fill(&copy, edit);
}
