/* The pools of packet buffers. */
#pragma once

#include "io/rewriter.h"

/* Whether a frame may be too long for one packet buffer. */
bool cf_needs_segments(const struct cf_settings *settings);

/* Makes the rewriter's two pools, to suit its devices, which must have been configured. */
void cf_pools_make(struct cf_rewriter *rewriter);
