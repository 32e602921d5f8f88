/* Runs a function as a worker on a chainfold rewriter's shared rings.
 *
 *     static enum cfw_verdict judge(struct cfw_frame *frame, void *context)
 *     {
 *         return frame->length > 1000 ? CFW_DROP : CFW_PASS;
 *     }
 *
 *     int error = cfw_serve(socket_path, judge, NULL);
 *
 * Link with -lchainfold-worker -pthread.
 */
#pragma once

#include "chainfold_ring.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An Ethernet frame without its check sequence.  It is valid until the handler returns. */
struct cfw_frame {
    uint8_t *data;
    uint32_t length; /* May be set to anything from CFW_SHORTEST to `room`. */
    uint32_t room;
    enum cfw_side side; /* The side that the frame comes in by. */
    uint32_t ring;      /* From 0 to 63.  Calls for one ring come from one thread, in order. */
};

typedef enum cfw_verdict cfw_handler(struct cfw_frame *frame, void *context);

/* Attaches to a rewriter, starts a thread for each of its cores, and calls `handler` for each
 * frame. The threads sleep while there are none.
 *
 * Returns 0 once the rewriter has ended or has unloaded the chain.  Otherwise it returns an errno:
 * ENOENT or ECONNREFUSED if no rewriter listens there, EBUSY if another worker is attached, and
 * EPROTO if the rewriter's rings are not of CFW_VERSION. */
int cfw_serve(const char *socket_path, cfw_handler *handler, void *context);

#ifdef __cplusplus
}
#endif
