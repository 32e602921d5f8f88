#include "io/settings.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

static const char USAGE[] =
    "usage: chainfold-rewriter [EAL options] -- --control SOCKET [options]\n"
    "  --control PATH    Unix socket on which to take programs and report counters\n"
    "  --software        device n is the chain's port n; without it, devices lead to the switch\n"
    "  --flows N         flows that each core can hold (1048576)\n"
    "  --buffers N       packet buffers (enough for every queue)\n"
    "  --buffer-size N   bytes in each (2048); longer frames are copied together\n"
    "  --mtu N           set the devices' MTU\n"
    "  --burst N         packets to take at once (32)\n"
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

static uint32_t number(const char *name, uint32_t low, uint32_t high)
{
    char *end = NULL;
    errno = 0;
    unsigned long long value = strtoull(optarg, &end, 10);
    if (errno || end == optarg || *end || value < low || value > high) {
        cf_die("--%s must be a number from %u to %u", name, low, high);
    }
    return (uint32_t)value;
}

struct cf_settings cf_settings_parse(int argc, char **argv)
{
    static const struct option options[] = {
        {"control", required_argument, NULL, 'c'},
        {"software", no_argument, NULL, 'w'},
        {"flows", required_argument, NULL, 'f'},
        {"buffers", required_argument, NULL, 'n'},
        {"buffer-size", required_argument, NULL, 'z'},
        {"mtu", required_argument, NULL, 'm'},
        {"burst", required_argument, NULL, 'b'},
        {"sleep", no_argument, NULL, 'l'},
        {"engine", required_argument, NULL, 'e'},
        {"attached", no_argument, NULL, 'a'},
        {"seed", required_argument, NULL, 's'},
        {"manual-clock", no_argument, NULL, 'k'},
        {"stepped", no_argument, NULL, 'p'},
        {"log", required_argument, NULL, 'g'},
        {"log-size", required_argument, NULL, 'y'},
        {"log-days", required_argument, NULL, 'd'},
        {"ipfix", required_argument, NULL, 'i'},
        {"ipfix-domain", required_argument, NULL, 'o'},
        {0},
    };
    struct cf_settings settings = {
        .flows = 1 << 20, .buffer_size = 2048, .burst = 32, .log_size = 1 << 16};
    if (getrandom(&settings.seed, sizeof settings.seed, 0) != sizeof settings.seed) {
        cf_die("the kernel gave no random seed");
    }
    optind = 1;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        switch (option) {
        case 'c':
            settings.control = optarg;
            break;
        case 'e':
            settings.engine = optarg;
            break;
        case 'g':
            settings.log = optarg;
            break;
        case 'i':
            settings.ipfix = optarg;
            break;
        case 'y':
            settings.log_size = number("log-size", 1, 1 << 30);
            break;
        case 'd':
            settings.log_days = number("log-days", 1, 36500);
            break;
        case 'o':
            settings.ipfix_domain = number("ipfix-domain", 0, UINT32_MAX);
            break;
        case 'w':
            settings.software = true;
            break;
        case 'l':
            settings.sleep = true;
            break;
        case 'a':
            settings.attached = true;
            break;
        case 'k':
            settings.manual_clock = true;
            break;
        case 'p':
            settings.stepped = true;
            break;
        case 's':
            settings.seed = number("seed", 0, UINT32_MAX);
            break;
        case 'f':
            settings.flows = number("flows", 1, 1 << 30);
            break;
        case 'n':
            settings.buffers = number("buffers", 1024, 1 << 28);
            break;
        case 'z':
            settings.buffer_size = number("buffer-size", 128, 2 * CF_LONGEST_FRAME);
            break;
        case 'm':
            settings.mtu = number("mtu", 68, CF_LONGEST_FRAME);
            break;
        case 'b':
            settings.burst = number("burst", 1, CF_MAX_BURST);
            break;
        default:
            cf_die("%s", USAGE);
        }
    }
    if (!settings.control || optind != argc) {
        cf_die("%s", USAGE);
    }
    if (settings.ipfix && !settings.log) {
        cf_die("UDP to a collector can be lost, so it cannot be the only record; give --log too");
    }
    return settings;
}
