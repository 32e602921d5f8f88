/* Connects the carrier NAT and the related packets to the table of actions. */
#include "actions/related/related.h"
#include "carrier_nat/carrier.h"

int cf_carrier_nat(struct cf_engine *engine, struct cf_packet *packet)
{
    return cf_carry(engine, packet, cf_action_has(&packet->node->action, CF_INBOUND));
}

/* Every action of one carrier NAT repeats all of its settings, so they are parsed only once. */
const char *cf_prepare_carrier_nat(struct cf_program *program, struct cf_node *node)
{
    struct cf_action *action = &node->action;
    uint32_t at = 0;
    while (at < program->config_count && program->configs[at]->state != action->state) {
        at++;
    }
    if (at == CF_MAX_CARRIERS) {
        return "there are too many carrier NATs";
    }
    if (at == program->config_count) {
        program->configs[program->config_count++] =
            cf_layout_read(action->words, action->word_count, action->state, &program->allocation,
                           &program->arena);
    }
    const struct cf_carrier_config *config = action->config = program->configs[at];
    bool valid = config && config->word_count == action->word_count &&
                 memcmp(config->words, action->words, action->word_count * sizeof(uint32_t)) == 0;
    return valid ? NULL : "a carrier NAT's settings are not sound";
}

const char *cf_prepare_related(CF_UNUSED struct cf_program *program, struct cf_node *node)
{
    bool complete = node->action.word_count == CF_WORD_WAYS + node->action.mapping_count;
    return complete ? NULL : "an action lacks the direction of a mapping";
}

/* Points each of the action's NAT rules at this node, which translates their later fragments. */
const char *cf_prepare_fragments(struct cf_program *program, struct cf_node *node)
{
    const struct cf_action *action = &node->action;
    const char *error = cf_prepare_related(program, node);
    for (uint32_t i = 0; i < action->mapping_count && !error; i++) {
        struct cf_nat_rule *rule = &program->mappings[action->mappings[i] - program->mappings];
        rule->followers[cf_is_reply_way(action, i)] = node;
        rule->announces = true;
    }
    return error;
}

void cf_send_fragmented_ping(CF_UNUSED struct cf_engine *engine, const struct cf_packet *packet,
                             struct cf_sink *sink)
{
    const struct cf_action *action = &packet->node->action;
    cf_send_first_fragment(packet, action->mappings[0], cf_is_reply_way(action, 0),
                           cf_output(packet, 0), sink);
}
