/* Preloaded in place of the tap into a program that loads DPDK only with a plugin, as VPP does.
 *
 * The tap cannot be loaded before DPDK, so this loads it when the program starts DPDK.  The tap's
 * path is in the variable TAP.
 */
#include <dlfcn.h>
#include <stdlib.h>

typedef int eal_init_fn(int argc, char **argv);
eal_init_fn rte_eal_init;

int rte_eal_init(int argc, char **argv)
{
    void *dpdk = dlopen("librte_ethdev.so", RTLD_NOW | RTLD_GLOBAL);
    eal_init_fn *real = dpdk ? (eal_init_fn *)dlsym(dpdk, "rte_eal_init") : NULL;
    return real && dlopen(getenv("TAP"), RTLD_NOW) ? real(argc, argv) : -1;
}
