/* Cisco's reflexive lists.  Their entries are connections with no windows and no states. */
#pragma once

#include "conntrack/connections.h"

/* Bits of an entry's `phase`.  Each is for outbound packets, and the next bit is for inbound ones.
 */
enum { CF_REFLECTED = 1, CF_FINISHED = 4 };
