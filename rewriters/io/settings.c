#include "io/settings.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

const char CF_USAGE[] =
    "usage: chainfold-rewriter [EAL options] -- --control SOCKET [options]\n"
    "  --control PATH    Unix socket on which to take programs and report counters\n"
    "  --software        device n is the chain's port n; without it, devices lead to the switch\n"
    "  --flows N         flows that each core can hold (1048576)\n"
    "  --buffers N       packet buffers (enough for every queue)\n"
    "  --buffer-size N   bytes in each (2048); longer frames are copied together\n"
    "  --mtu N           set the devices' MTU\n"
    "  --burst N         packets to take at once (64)\n"
    "  --sleep           sleep when idle instead of polling\n"
    "  --engine NAME     avx2, portable or general (the fastest that the processor has)\n"
    "  --attached        exit when standard input closes\n"
    "for a carrier NAT:\n"
    "  --log FOLDER      record who has which public port; a carrier NAT does not load without it\n"
    "  --log-size N      KiB after which a new file is started, as it is each day (65536)\n"
    "  --log-days N      delete files that were last written so many days ago (never)\n"
    "  --ipfix IP:PORT   also send the records to this collector, by UDP\n"
    "  --ipfix-domain N  the observation domain that they are sent under (0)\n"
    "for repeatable runs:\n"
    "  --seed N          fix the hash seed, and with it the ports that flows get (random)\n"
    "  --manual-clock    take the time from the 'clock' command\n"
    "  --stepped         receive only on the 'step' command";

void cf_die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)fputs("chainfold-rewriter: ", stderr);
    (void)vfprintf(stderr, format, arguments); /* NOLINT(clang-analyzer-valist.Uninitialized) */
    (void)fputc('\n', stderr);
    va_end(arguments);
    _exit(2);
}

/* An option, and where its value goes.  Exactly one of the pointers is set. */
struct setting {
    const char *name;
    bool *flag;
    const char **text;
    uint64_t *wide_number;
    uint32_t *number;
    uint32_t low, high;
};

static uint32_t parse_number(const struct setting *setting, const char *text)
{
    char *end = NULL;
    errno = 0;
    unsigned long long value = strtoull(text, &end, 10);
    if (errno || end == text || *end || value < setting->low || value > setting->high) {
        cf_die("--%s must be a number from %u to %u", setting->name, setting->low, setting->high);
    }
    return (uint32_t)value;
}

static void store(const struct setting *setting, const char *text)
{
    if (setting->flag) {
        *setting->flag = true;
    } else if (setting->text) {
        *setting->text = text;
    } else if (setting->number) {
        *setting->number = parse_number(setting, text);
    } else {
        *setting->wide_number = parse_number(setting, text);
    }
}

struct cf_settings cf_settings_parse(int argc, char **argv)
{
    struct cf_settings settings = {
        .flows = 1 << 20, .buffer_size = 2048, .burst = CF_MAX_BURST, .log_size = 1 << 16};
    if (getrandom(&settings.seed, sizeof settings.seed, 0) != sizeof settings.seed) {
        cf_die("the kernel gave no random seed");
    }
    const struct setting table[] = {
        {"control", .text = &settings.control},
        {"software", .flag = &settings.software},
        {"flows", .number = &settings.flows, 1, 1 << 30},
        {"buffers", .number = &settings.buffers, 1024, 1 << 28},
        {"buffer-size", .number = &settings.buffer_size, 128, 2 * CF_LONGEST_FRAME},
        {"mtu", .number = &settings.mtu, 68, CF_LONGEST_FRAME},
        {"burst", .number = &settings.burst, 1, CF_MAX_BURST},
        {"sleep", .flag = &settings.sleep},
        {"engine", .text = &settings.engine},
        {"attached", .flag = &settings.attached},
        {"seed", .wide_number = &settings.seed, .high = UINT32_MAX},
        {"manual-clock", .flag = &settings.manual_clock},
        {"stepped", .flag = &settings.stepped},
        {"log", .text = &settings.log},
        {"log-size", .number = &settings.log_size, 1, 1 << 30},
        {"log-days", .number = &settings.log_days, 1, 36500},
        {"ipfix", .text = &settings.ipfix},
        {"ipfix-domain", .number = &settings.ipfix_domain, 0, UINT32_MAX},
    };
    enum { COUNT = sizeof table / sizeof *table };
    struct option options[COUNT + 1] = {0};
    for (int n = 0; n < COUNT; n++) {
        options[n] = (struct option){table[n].name, table[n].flag ? no_argument : required_argument,
                                     NULL, n};
    }
    optind = 1;
    for (int n; (n = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (n == '?') {
            cf_die("%s", CF_USAGE);
        }
        store(&table[n], optarg);
    }
    if (!settings.control || optind != argc) {
        cf_die("%s", CF_USAGE);
    }
    if (settings.ipfix && !settings.log) {
        cf_die("UDP to a collector can be lost, so it cannot be the only record; give --log too");
    }
    return settings;
}
