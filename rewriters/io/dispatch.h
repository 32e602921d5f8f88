/* Where a worker's buffers go: to a device, to another worker, or back to their pool. */
#pragma once

#include "io/rewriter.h"

/* Makes the buffer's data this frame, which lies within it. */
CF_INLINE void cf_fit(struct rte_mbuf *buffer, const uint8_t *frame, uint32_t length)
{
    buffer->data_off = (uint16_t)(frame - (const uint8_t *)buffer->buf_addr);
    buffer->pkt_len = length;
    buffer->data_len = (uint16_t)length;
}

/* Acts on the fates of the worker's burst, and gives up its buffers. */
void cf_dispatch(struct cf_worker *worker, struct rte_mbuf **buffers);

/* Passes a tagged frame, untouched, to the worker `owner`. */
void cf_hand_over(struct cf_worker *worker, struct rte_mbuf *buffer, uint32_t owner);

/* Likewise for a frame with no tag, that enters the chain at `port`.  It has room for one. */
void cf_hand_over_unsorted(struct cf_worker *worker, struct rte_mbuf *buffer, uint32_t port,
                           uint32_t owner);

/* Sends on whatever the task makes. */
void cf_run_task(struct cf_worker *worker, cf_task_fn *task, void *argument);

void cf_discard(struct cf_worker *worker, struct rte_mbuf **buffers, uint32_t count, uint32_t why);

/* The switch sends it straight back, which shows that the link works both ways. */
void cf_send_beacon(struct cf_worker *worker);

/* Delivers what waits for other workers. */
void cf_flush(struct cf_worker *worker);
