#include "patterns.h"

#include <ctype.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_BYTES = 1 << 18, BAD_INPUT = 2 };

static uint8_t text[MOST_BYTES + 1];
static struct pattern found[MOST_BYTES / 2 + 1];

static size_t read_text(const char *path)
{
    FILE *file = fopen(path, "rb");
    size_t size = file ? fread(text, 1, sizeof text, file) : 0;
    if (!file || ferror(file)) {
        err(BAD_INPUT, "cannot read '%s'", path);
    }
    (void)fclose(file);
    if (size > MOST_BYTES) {
        errx(BAD_INPUT, "%s: it is over %d KiB; use fewer patterns", path, MOST_BYTES >> 10);
    }
    if (memchr(text, 0, size)) {
        errx(BAD_INPUT, "%s: it has a zero byte; save it as UTF-8, and write that byte as \\x00",
             path);
    }
    return size;
}

/* Unescapes a line in place.  Returns the new length, or 0 if an escape is not valid. */
static size_t unescape(uint8_t *line, size_t length)
{
    size_t kept = 0;
    for (size_t i = 0; i < length; i++) {
        uint8_t byte = line[i];
        if (byte == '\\' && i + 1 < length && line[i + 1] == '\\') {
            i++;
        } else if (byte == '\\') {
            if (i + 3 >= length || line[i + 1] != 'x' || !isxdigit(line[i + 2]) ||
                !isxdigit(line[i + 3])) {
                return 0;
            }
            const char digits[] = {(char)line[i + 2], (char)line[i + 3], 0};
            byte = (uint8_t)strtoul(digits, NULL, 16);
            i += 3;
        }
        line[kept++] = byte;
    }
    return kept;
}

size_t patterns_read(const char *path, struct pattern **patterns)
{
    const uint8_t *end = text + read_text(path);
    uint8_t *line = text + (memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    size_t count = 0;
    for (size_t number = 1; line < end; number++) {
        line += strspn((char *)line, " \t");
        size_t length = strcspn((char *)line, "\r\n");
        uint8_t *next = line + length + (line[length] == '\r' && line[length + 1] == '\n' ? 2 : 1);
        while (length && isblank(line[length - 1])) {
            length--;
        }
        if (length && line[0] != '#') {
            found[count] = (struct pattern){line, unescape(line, length)};
            if (!found[count++].length) {
                errx(BAD_INPUT, "%s:%zu: a backslash starts no escape; write \\\\ or \\xHH", path,
                     number);
            }
        }
        line = next;
    }
    if (!count) {
        errx(BAD_INPUT, "%s: it has no pattern; put one on each line", path);
    }
    *patterns = found;
    return count;
}
