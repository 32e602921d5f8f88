/* Drops the first packet of a connection that a firewall would translate, and then deny.
 *
 * No packet takes the action's output.  It leads to the lookup that would make the packet's flow,
 * so that a change of program keeps the flows which earlier rules admitted.
 */
#include "actions/filter/filter.h"

int cf_refuse_new_flow(CF_UNUSED struct cf_engine *engine, struct cf_packet *packet)
{
    return cf_drop(packet, CF_DROP_CHAIN);
}
