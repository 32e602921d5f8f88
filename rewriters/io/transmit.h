/* Sends an lcore's frames out of a device, or over the bundle of links to the switch. */
#pragma once

#include "io/rewriter.h"

void cf_discard(struct cf_lcore *lcore, struct rte_mbuf **buffers, uint32_t count, uint32_t why);

/* These give up the buffers, of which there are up to CF_MAX_BURST. */
void cf_transmit(struct cf_lcore *lcore, uint32_t device, struct rte_mbuf **buffers,
                 uint32_t count);
void cf_transmit_to_switch(struct cf_lcore *lcore, struct rte_mbuf **buffers, uint32_t count);

/* Sends a beacon on each link.  The switch returns it, which shows that the link works both ways.
 */
void cf_send_beacons(struct cf_lcore *lcore);

/* Counts a beacon that has come back, for the device that sent it. */
void cf_note_echo(struct cf_lcore *lcore, const uint8_t *frame);
