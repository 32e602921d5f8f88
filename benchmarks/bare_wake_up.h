/* The control of the ring's benchmark: a process that sleeps on a futex, and answers when woken.
 * It shares no code with the ring, so whatever delays it is the host's doing. */
#pragma once

struct bare_wake_up;

/* Starts the process on the caller's processors.  It ends when the caller does. */
struct bare_wake_up *bare_wake_up_start(void);

/* Wakes the process, and polls until it has answered. */
void bare_wake_up_round_trip(struct bare_wake_up *shared);
