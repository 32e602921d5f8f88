/* Says why a NIC that was asked for with -a is missing.  DPDK only logs that, and goes on. */
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_pci.h>

#include "io/rewriter.h"

enum { INTEL = 0x8086, MELLANOX = 0x15b3 };

struct path {
    char text[PATH_MAX];
};

/* A file of the device's folder in sysfs.  DPDK obeys the same variable. */
static struct path sysfs_path(const char *address, const char *file)
{
    const char *devices = getenv("SYSFS_PCI_DEVICES");
    struct path path;
    (void)snprintf(path.text, sizeof path.text, "%s/%s/%s",
                   devices ? devices : "/sys/bus/pci/devices", address, file);
    return path;
}

/* The device's `vendor` or `device` id, or 0 if there is no such device. */
static unsigned long read_id(const char *address, const char *name)
{
    char text[16] = "";
    FILE *file = fopen(sysfs_path(address, name).text, "re");
    if (!file) {
        return 0;
    }
    bool found = fgets(text, sizeof text, file) != NULL;
    (void)fclose(file);
    return found ? strtoul(text, NULL, 16) : 0;
}

/* The name of the device's `driver` or `iommu_group`.  It is empty if the device has none. */
static struct path linked_name(const char *address, const char *link)
{
    struct path target = {""};
    struct path name = {""};
    if (readlink(sysfs_path(address, link).text, target.text, sizeof target.text - 1) > 0) {
        (void)snprintf(name.text, sizeof name.text, "%s", basename(target.text));
    }
    return name;
}

/* Whether this is the id of one of Intel's 800 series, which the ice driver runs. */
static bool is_ice(unsigned long device)
{
    static const uint16_t ranges[][2] = {{0x124c, 0x124f}, {0x12d1, 0x12de}, {0x151d, 0x151d},
                                         {0x1591, 0x159b}, {0x188a, 0x189a}, {0x579c, 0x579f}};
    for (size_t n = 0; n < RTE_DIM(ranges); n++) {
        if (ranges[n][0] <= device && device <= ranges[n][1]) {
            return true;
        }
    }
    return false;
}

static bool has_ddp_file(void)
{
    return access("/lib/firmware/intel/ice/ddp/ice.pkg", R_OK) == 0 ||
           access("/lib/firmware/updates/intel/ice/ddp/ice.pkg", R_OK) == 0;
}

static void check_vfio_group(const char *address)
{
    struct path group = linked_name(address, "iommu_group");
    struct path node;
    (void)snprintf(node.text, sizeof node.text, "/dev/vfio/%.16s", group.text);
    if (group.text[0] && access(node.text, F_OK) == 0 && access(node.text, R_OK | W_OK) != 0) {
        cf_die("NIC %s: this user may not open %s; give it to the user's group with a udev rule",
               address, node.text);
    }
}

static void explain(const char *address)
{
    unsigned long vendor = read_id(address, "vendor");
    if (!vendor) {
        cf_die("NIC %s: there is no such PCI device; `dpdk-devbind.py --status` lists them",
               address);
    }
    struct path driver = linked_name(address, "driver");
    bool is_bound = strcmp(driver.text, "vfio-pci") == 0 || strstr(driver.text, "uio");
    if (!is_bound && vendor != MELLANOX) {
        cf_die("NIC %s: it is bound to %s; bind it to vfio-pci, which needs the IOMMU on", address,
               driver.text[0] ? driver.text : "no driver");
    }
    check_vfio_group(address);
    if (vendor == INTEL && is_ice(read_id(address, "device")) && !has_ddp_file()) {
        cf_die("NIC %s: the ice driver needs its DDP file, /lib/firmware/intel/ice/ddp/ice.pkg; "
               "install firmware-misc-nonfree on Debian 12, or firmware-intel-misc on Debian 13",
               address);
    }
    cf_die("NIC %s: no DPDK driver has started it; install its librte-net package, or see DPDK's "
           "messages above",
           address);
}

static bool has_port(const char *address)
{
    for (uint16_t id = 0; id < RTE_MAX_ETHPORTS; id++) {
        struct rte_eth_dev_info info;
        struct rte_pci_addr parsed;
        char name[PCI_PRI_STR_SIZE];
        if (rte_eth_dev_is_valid_port(id) && rte_eth_dev_info_get(id, &info) == 0 &&
            rte_pci_addr_parse(rte_dev_name(info.device), &parsed) == 0) {
            rte_pci_device_name(&parsed, name, sizeof name);
            if (strcmp(name, address) == 0) {
                return true;
            }
        }
    }
    return false;
}

void cf_pci_check(void)
{
    struct rte_devargs *asked;
    RTE_EAL_DEVARGS_FOREACH("pci", asked)
    {
        struct rte_pci_addr parsed;
        char address[PCI_PRI_STR_SIZE];
        if (asked->policy == RTE_DEV_ALLOWED && rte_pci_addr_parse(asked->name, &parsed) == 0) {
            rte_pci_device_name(&parsed, address, sizeof address);
            if (!has_port(address)) {
                explain(address);
            }
        }
    }
}
