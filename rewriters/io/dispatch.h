/* Where an lcore's buffers go: to a device, to another lcore, or back to their pool. */
#pragma once

#include "io/transmit.h"

/* Makes the buffer's data this frame, which lies within it. */
CF_INLINE void cf_fit(struct rte_mbuf *buffer, const uint8_t *frame, uint32_t length)
{
    buffer->data_off = (uint16_t)(frame - (const uint8_t *)buffer->buf_addr);
    buffer->pkt_len = length;
    buffer->data_len = (uint16_t)length;
}

/* Acts on the fates of the lcore's burst, and gives up its buffers. */
void cf_dispatch(struct cf_lcore *lcore, struct rte_mbuf **buffers);

/* The version of the run-time tables under which a frame was handed to another lcore. */
CF_INLINE uint32_t *cf_tables_version_of(struct rte_mbuf *buffer)
{
    return &buffer->hash.usr;
}

/* Passes a tagged frame, untouched, to the lcore `owner`. */
void cf_hand_over(struct cf_lcore *lcore, struct rte_mbuf *buffer, uint32_t owner);

/* Runs one step of a task, and sends on the packets that it makes. */
bool cf_run_task(struct cf_lcore *lcore, cf_task_fn *task, void *argument);

/* Delivers what waits for other lcores. */
void cf_flush(struct cf_lcore *lcore);
