#include "fuzz_frames.h"

#include "datapath/flow/tracking.h"
#include "fuzz_tables.h"
#include "packet/tag.h"

/* Makes the checksums of an ICMP error and of its quote hold, and sends it to the quote's source.
 */
static void mend_error(uint8_t *frame, uint32_t length)
{
    uint8_t *icmp = frame + CF_IP_OPTIONS;
    if (length >= CF_IP_OPTIONS + 8 + 60) {
        memcpy(frame + CF_IP_ADDRESSES + 4, icmp + 8 + 12, 4);
        cf_checksum_header(icmp + 8 - CF_IP);
        cf_store16(icmp + 2, 0);
        cf_store16(icmp + 2, cf_checksum_patch(0xffff, cf_sum(icmp, length - CF_IP_OPTIONS)));
    }
}

/* A request to map a port, from the frame's source.  Returns the frame's length. */
static uint32_t make_pcp(uint8_t *frame)
{
    uint32_t size = 8 + (fuzz_below(4) ? 60 : fuzz_below(80));
    uint8_t *udp = memset(frame + CF_IP_OPTIONS, 0, 128);
    const uint8_t request[] = {2,
                               1,
                               [7] = (uint8_t)(200 * fuzz_below(2)),
                               [18] = 0xff,
                               0xff,
                               [24] = (uint8_t)fuzz_below(2),
                               [36] = fuzz_below(2) ? CF_TCP : CF_UDP,
                               [40] = 4,
                               (uint8_t)fuzz_below(8),
                               4,
                               (uint8_t)fuzz_below(8),
                               [60] = (uint8_t)fuzz_below(4)};
    memcpy(udp + 8, request, sizeof request);
    memcpy(udp + 8 + 20, frame + CF_IP_ADDRESSES, 4);
    udp[fuzz_below(8) ? 127 : 8 + fuzz_below(80)] = (uint8_t)fuzz_below(256);
    frame[CF_IP] = 0x45;
    frame[CF_IP_PROTO] = CF_UDP;
    cf_store_be16(udp + 2, 5351);
    cf_store_be16(udp + 4, size);
    cf_store_be16(frame + CF_IP_LENGTH, 20 + size);
    return CF_IP_OPTIONS + size;
}

/* Makes a fragment fit others, or TCP and UDP sound enough to open and keep a connection.  Returns
 * the frame's length. */
static uint32_t make_trackable(uint8_t *frame, uint32_t length)
{
    static const uint8_t flags[] = {CF_SYN, CF_SYN | CF_ACK, CF_FIN | CF_ACK, CF_RST,
                                    CF_RST | CF_ACK};
    static const uint8_t options[][12] = {{1, 1, 8, 10}, {1, 1, 5, 10, [11] = 9}, {3, 3, 2, 4, 2}};
    uint8_t *header = frame + CF_IP_OPTIONS;
    bool is_tcp = frame[CF_IP_PROTO] == CF_TCP;
    if (frame[CF_IP_PROTO] == CF_ICMP) {
        return length;
    }
    uint32_t size = cf_load16(frame + CF_IP_FRAGMENT) ? 24 : 32 + fuzz_below(3);
    cf_store_be16(frame + CF_IP_LENGTH, CF_IP_HEADER + size);
    memset(header + 4, 0, 16);
    cf_store_be16(header + (is_tcp ? CF_TCP_SEQUENCE + 2 : CF_UDP_LENGTH),
                  is_tcp ? fuzz_below(8) : size);
    if (is_tcp) {
        header[CF_TCP_SEQUENCE + fuzz_below(2)] = fuzz_below(32) ? 0 : (uint8_t)fuzz_below(256);
        header[CF_TCP_ACKNOWLEDGED + (fuzz_below(32) ? 3 : 0)] =
            (uint8_t)(fuzz_below(4) ? fuzz_below(3) : fuzz_below(256));
        header[CF_TCP_OFFSET] = size == 24 || fuzz_below(2) ? 0x50 : 0x80;
        header[CF_TCP_FLAGS] =
            fuzz_below(3) ? CF_ACK : flags[fuzz_below(fuzz_below(8) ? 2 : sizeof flags)];
        header[CF_TCP_FLAGS + 2] = (uint8_t)fuzz_below(32);
        memcpy(header + CF_TCP_HEADER, options[fuzz_below(3)], sizeof *options);
        cf_store16(header + CF_TCP_CHECKSUM,
                   cf_checksum_patch(0xffff, cf_sum(header, size) + cf_pseudo_sum(frame, size)));
    }
    return CF_IP_OPTIONS + size;
}

uint32_t fuzz_frame(uint8_t *frame, bool tracks)
{
    static const uint8_t options[] = {7, 11, 4, 0, 0, 0, 0, 0, 0, 0, 0, 1, 68, 12, 5, 1};
    uint32_t length =
        fuzz_below(4) ? CF_IP + fuzz_below(100) : CF_IP + fuzz_below(FUZZ_LONGEST - CF_IP);
    uint32_t words = fuzz_below(4) ? 5 : fuzz_below(16);
    memset(frame, 0, FUZZ_LONGEST);
    cf_store_be16(frame + CF_ETH_TYPE, CF_ETH_IPV4);
    frame[CF_IP] = (uint8_t)(0x40 | words);
    cf_store_be16(frame + CF_IP_LENGTH, length - CF_IP);
    frame[CF_IP_TTL] = fuzz_below(16) ? 64 : (uint8_t)fuzz_below(4);
    frame[CF_IP_PROTO] = fuzz_below(2) ? CF_TCP : CF_UDP;
    if (fuzz_below(16) == 0) {
        frame[CF_IP_PROTO] = fuzz_below(2) ? CF_ESP : CF_GRE;
    }
    cf_store16(frame + CF_IP_CHECKSUM, (uint16_t)fuzz_below(1 << 16));
    memcpy(frame + CF_IP_OPTIONS, options, sizeof options);
    for (size_t end = 0; end < 2; end++) {
        memcpy(frame + CF_IP_ADDRESSES + 4 * end, fuzz_hosts[fuzz_below(FUZZ_HOSTS)], 4);
        cf_store_be16(frame + CF_IP + (size_t)4 * words + 2 * end,
                      1024 + fuzz_below(fuzz_below(4) ? 3 : 24));
    }
    if (words == 5 && fuzz_below(2)) { /* TCP's flags, and a maximum segment size. */
        const uint8_t rest[] = {
            (uint8_t)(fuzz_below(8) << 4), (uint8_t)fuzz_below(32), [8] = 2, 4, 5, 0};
        memcpy(frame + CF_IP_OPTIONS + 12, rest, sizeof rest);
    }
    if (fuzz_below(8) == 0) {
        cf_store_be16(frame + CF_IP_FRAGMENT, fuzz_below(2) * CF_IP_MF | 3 * fuzz_below(3));
        frame[CF_IP_ID] = (uint8_t)fuzz_below(2);
    } else if (fuzz_below(16) == 0) {
        length = make_pcp(frame);
    }
    if (fuzz_below(8) == 0) { /* A ping, or an error that quotes the packet so far. */
        static const uint8_t types[] = {0, 8, 3, 11};
        memmove(frame + CF_IP_OPTIONS + 8, frame + CF_IP, 64);
        frame[CF_IP_PROTO] = CF_ICMP;
        frame[CF_IP_OPTIONS] = types[fuzz_below(4)];
        cf_store_be16(frame + CF_IP_OPTIONS + 4, 1024 + fuzz_below(3));
        if (fuzz_below(4)) {
            mend_error(frame, length);
        }
    }
    if (tracks && words == 5 && fuzz_below(4)) {
        length = make_trackable(frame, length);
    }
    if (tracks || fuzz_below(2)) {
        cf_checksum_header(frame);
    }
    if (frame[CF_IP] == 0x45 && frame[CF_IP_PROTO] == CF_TCP &&
        length >= CF_IP_OPTIONS + CF_TCP_HEADER && fuzz_below(2)) {
        uint32_t size = length - CF_IP_OPTIONS;
        uint8_t *tcp = frame + CF_IP_OPTIONS;
        cf_store16(tcp + CF_TCP_CHECKSUM, 0);
        cf_store16(tcp + CF_TCP_CHECKSUM,
                   cf_checksum_patch(0xffff, cf_pseudo_sum(frame, size) + cf_sum(tcp, size)));
    }
    if (fuzz_below(16) == 0) { /* ARP, or a VLAN tag. */
        const uint8_t arp[] = {8, 6, 0, 1, 8, 0, 6, 4, 0, (uint8_t)(1 + fuzz_below(2))};
        memcpy(frame + CF_ETH_TYPE, arp, sizeof arp);
        memcpy(frame + 28, fuzz_hosts[fuzz_below(FUZZ_HOSTS)], 4);
        memcpy(frame + 38, fuzz_hosts[fuzz_below(FUZZ_HOSTS)], 4);
        cf_store_be16(frame + CF_ETH_TYPE, fuzz_below(4) ? 0x0806 : CF_ETH_VLAN);
    }
    for (uint32_t changes = fuzz_below(4); changes > 0; changes--) {
        frame[fuzz_below(64)] = (uint8_t)fuzz_below(256);
    }
    return length;
}
