/* Builds JSON with jansson.  Only the helper threads do, since it allocates.
 *
 * A function that builds a value returns NULL if there is no memory.  json_pack and the functions
 * below take NULL for a part and then return NULL too, so only the finished value needs a check.
 *
 * jansson's integers are signed.  Pack a 32-bit unsigned value with "I" and a cast to json_int_t,
 * never with "i".  No 64-bit counter can reach 2^63, and 64-bit masks and ids are hex strings.
 * Strings must be UTF-8: names are checked to be ASCII as they come in, and paths are never sent.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>

static inline json_t *cf_json_count(uint64_t count)
{
    return json_integer((json_int_t)count);
}

static inline json_t *cf_json_mac(const uint8_t *mac)
{
    return json_sprintf("%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2], mac[3], mac[4],
                        mac[5]);
}

/* Both take over their arguments, and return the first. */
static inline json_t *cf_json_append(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0) {
        return array;
    }
    json_decref(array);
    return NULL;
}

static inline json_t *cf_json_set(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0) {
        return object;
    }
    json_decref(object);
    return NULL;
}

/* Takes over `value`, and returns it as one line with its newline.  The caller frees that. */
static inline char *cf_json_line(json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT);
    char *line = NULL;
    json_decref(value);
    if (text && asprintf(&line, "%s\n", text) < 0) {
        line = NULL;
    }
    free(text);
    return line;
}
