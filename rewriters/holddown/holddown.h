/* The hold-down of public ports across processes.  A freed port or block goes to no other
 * subscriber for the NAT's `rest` time (RFC 6888, REQ-8), even if the rewriter that handed it out
 * has crashed, stopped or lost its shards.  A port is *held* while it is in use or in hold-down.
 * Nothing here depends on how a pool is divided, and all is timed in ticks since boot.
 *
 * This process's own held ports are in one table for each lcore, mapped from SOCKET.ports.  Those
 * of other processes are in the *inherited* list, which is copied to SOCKET.held.  An lcore that
 * gains a shard or a NAT first makes a hold-down record for each inherited port (apply.c).
 *
 * Ports are inherited from three places.  The first is those two files, as the previous process
 * left them.  The second is a controller, which follows each rewriter's ports (feed.c) and hands
 * them to the survivors of a failover.  The third is the logs, if the files are gone after a reboot
 * or an upgrade (log_scan.c).  No port is handed out while the logs are read, and a checkpoint
 * beside them usually limits that to their end.
 *
 * A rewriter without --log has no hold-down.  Given NULL for it, these functions do nothing. */
#pragma once

#include "io/rewriter.h"

/* Reads what the process before left.  It writes nothing, since that one may still be running. */
struct cf_holddown *cf_holddown_open(struct cf_rewriter *rewriter);

/* Call it once the lcores and the helper threads have ended, and before the NATs are destroyed. */
void cf_holddown_close(struct cf_holddown *held);

/* The thread that reads the logs if it must, and then writes checkpoints. */
void *cf_holddown_main(void *rewriter);

/* Called each tick, so that the next process knows until when the ports were in use. */
void cf_holddown_mark_alive(struct cf_holddown *held, uint32_t now);

/* The remaining functions are for the control thread. */

/* Takes up what was found in the logs.  Returns whether they are still being read. */
bool cf_holddown_poll_scan(struct cf_holddown *held);

/* Before a catalog goes live: gives each lcore its held-port table.  False without memory. */
bool cf_holddown_prepare(struct cf_holddown *held, const struct cf_catalog *catalog);

/* Called just before and after that catalog is published.  A new NAT hands out no port in between,
 * and so not until it has held down the inherited ones. */
void cf_holddown_before_change(struct cf_holddown *held);
void cf_holddown_after_change(struct cf_holddown *held);

/* Forgets the inherited ports whose hold-down is over.  Returns whether any are left. */
bool cf_holddown_expire(struct cf_holddown *held);

/* Has each lcore hold down the inherited ports, from index `first` on, in its part of `shards`.
 * `held` must not be NULL. */
void cf_holddown_apply(struct cf_holddown *held, size_t first, cf_shard_set shards);

/* Gives a client's socket to a thread that feeds it.  False if there are too many. */
bool cf_holddown_add_feed(struct cf_holddown *held, int client);
