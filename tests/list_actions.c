/* Prints the rewriter's table of actions, for a test to compare with the compiler's. */
#include <stdio.h>

#include "actions/table.h"

int main(void)
{
    for (uint32_t number = 0; number < 256; number++) {
        const struct cf_action_type *type = cf_action_type(number);
        if (!type) {
            continue;
        }
        if (!type->apply && !type->spawn) {
            return 1;
        }
        printf("%u %s%s", number, type->name, type->flags & CF_SHARDED ? " sharded" : "");
        for (const struct cf_parameter *at = type->parameters; at->name; at++) {
            printf(" %s:%u", at->name, at->type);
        }
        if (type->rest.name) {
            printf(" %s:%u[%zu]", type->rest.name, type->rest.type, type->min_rest);
        }
        printf("\n");
    }
    return 0;
}
