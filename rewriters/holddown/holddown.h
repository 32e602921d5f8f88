/* Keeps ports and blocks from going to a new subscriber until they have rested, though the rewriter
 * that handed them out has crashed, stopped or lost its shards.  None of it depends on how a pool
 * is divided, and all of it is timed in ticks since boot.
 *
 * What this process has handed out is in the cores' ledgers (carrier_nat/ledger.h), which are
 * mapped from SOCKET.ports.  What others handed out is in the *inherited* list, which is copied to
 * SOCKET.held. Whenever a core gains a shard or a NAT, it first makes resting records of the
 * inherited ports.
 *
 * Ports are inherited from:
 *   - those two files, as the process before left them;
 *   - a controller, which follows each rewriter's ports (feed.c) and hands them to its heirs;
 *   - the logs, if the files are gone, as after a reboot or an upgrade (scan.c).  A checkpoint
 * beside the logs spares it from reading more than their end.  No port is handed out meanwhile.
 *
 * Every function but the first does nothing in a rewriter without --log.
 */
#pragma once

#include "io/rewriter.h"

/* Reads what the process before left.  It writes nothing, since that one may still be running. */
struct cf_held_ports *cf_held_open(struct cf_rewriter *rewriter);

/* Once the workers and the helper threads have ended, and before the carriers are destroyed. */
void cf_held_close(struct cf_held_ports *held);

/* The thread that reads the logs if it must, and then writes checkpoints. */
void *cf_held_main(void *rewriter);

/* For the clock's thread: shows the next process until when the ports were in use. */
void cf_held_beat(struct cf_held_ports *held, uint32_t now);

/* The rest is for the control thread. */

/* Takes up what was found in the logs.  Returns whether they are still being read. */
bool cf_held_tend(struct cf_held_ports *held);

/* Before a catalog goes live: gives each carrier its ledger.  False if there is no memory. */
bool cf_held_prepare(struct cf_held_ports *held, const struct cf_catalog *catalog);

/* Whether any inherited port has yet to finish its rest. */
bool cf_held_any(struct cf_held_ports *held);

/* Has each core rest the inherited ports in those of these shards that it keeps. */
void cf_held_rest(struct cf_held_ports *held, cf_shard_set shards);

/* Gives a client's socket to a thread that feeds it.  False if there are too many. */
bool cf_held_feed(struct cf_held_ports *held, int client);
