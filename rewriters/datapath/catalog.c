#include "datapath/catalog.h"

#include "carrier_nat/config.h"

static const char *add_carrier_configs(struct cf_catalog *catalog, const struct cf_program *program)
{
    for (uint32_t n = 0; n < program->config_count; n++) {
        uint32_t at = 0;
        while (at < catalog->config_count &&
               catalog->configs[at]->state != program->configs[n]->state) {
            at++;
        }
        if (at == CF_MAX_CARRIERS) {
            return "there are too many carrier NATs";
        }
        if (at == catalog->config_count) {
            catalog->configs[catalog->config_count++] = program->configs[n];
        }
    }
    return NULL;
}

static const char *add_origins(struct cf_catalog *catalog, const struct cf_program *program)
{
    const struct cf_allocation *allocation = &program->allocation;
    uint32_t count = allocation->port_count; /* If 0, the program takes every port. */
    for (uint32_t n = 0; n < (count ? count : CF_MAX_PORTS + 1); n++) {
        uint32_t origin = cf_origin(allocation->generation, count ? allocation->ports[n] : n);
        if (catalog->by_origin[origin]) {
            return "another chain has that port";
        }
        catalog->by_origin[origin] = program;
    }
    return NULL;
}

const char *cf_catalog_fill(struct cf_catalog *catalog, struct cf_program *const *programs,
                            uint32_t count)
{
    const char *error = NULL;
    for (int active = 1; active >= 0; active--) {
        for (uint32_t n = 0; n < count && !error; n++) {
            const struct cf_program *program = programs[n];
            if (program && program->active == active) {
                catalog->current = catalog->current ? catalog->current : program;
                catalog->pinned |= program->pinned;
                catalog->tracks |= program->trackers != NULL;
                catalog->offloads |= program->function_count > 0;
                error = add_origins(catalog, program);
                error = error ? error : add_carrier_configs(catalog, program);
            }
        }
    }
    return error;
}
