/* Three loops to measure against: receive and free; the same with one rte_acl lookup between; and
 * receive and send, out of the last device.
 *
 * usage: yardstick [EAL options] -- BUFFERS BURST free|send [RULES]
 * RULES holds ten words for each rule: protocol, source and destination as a value and a mask or
 * prefix length, then the two port ranges.  It runs until it is ended.
 */
#include <stdlib.h>

#include <rte_acl.h>
#include <rte_ethdev.h>

enum { FIELDS = 5, MOST_RULES = 1 << 20, MOST_BURST = 256, DESCRIPTORS = 1024, POOL_CACHE = 512 };

RTE_ACL_RULE_DEF(acl_rule, FIELDS);

static void require(bool holds, const char *doing)
{
    if (!holds) {
        rte_exit(2, "yardstick: cannot %s\n", doing);
    }
}

static struct rte_acl_ctx *build_acl(const char *path)
{
    struct rte_acl_param settings = {"acl", SOCKET_ID_ANY, sizeof(struct acl_rule), MOST_RULES};
    struct rte_acl_config config = {
        .num_categories = 1,
        .num_fields = FIELDS,
        .defs = {{RTE_ACL_FIELD_TYPE_BITMASK, 1, 0, 0, 23},
                 {RTE_ACL_FIELD_TYPE_MASK, 4, 1, 1, 26},
                 {RTE_ACL_FIELD_TYPE_MASK, 4, 2, 2, 30},
                 {RTE_ACL_FIELD_TYPE_RANGE, 2, 3, 3, 34},
                 {RTE_ACL_FIELD_TYPE_RANGE, 2, 4, 3, 36}},
    };
    struct rte_acl_ctx *acl = rte_acl_create(&settings);
    FILE *file = fopen(path, "rb");
    require(acl && file, "read the rules");
    uint32_t words[FIELDS][2];
    for (uint32_t number = 1; fread(words, sizeof words, 1, file) == 1; number++) {
        struct acl_rule rule = {.data = {1, (int32_t)(MOST_RULES - number), number}};
        for (int field = 0; field < FIELDS; field++) {
            rule.field[field].value.u32 = words[field][0];
            rule.field[field].mask_range.u32 = words[field][1];
        }
        require(rte_acl_add_rules(acl, (struct rte_acl_rule *)&rule, 1) == 0, "add a rule");
    }
    require(fclose(file) == 0 && rte_acl_build(acl, &config) == 0, "build the classifier");
    return acl;
}

struct task {
    uint16_t burst, last_device;
    bool sends;
    struct rte_acl_ctx *acl; /* May be NULL. */
};

/* Each core has the queue with its own number on every device. */
static int loop(void *argument)
{
    const struct task task = *(struct task *)argument;
    uint16_t queue = (uint16_t)rte_lcore_index(-1);
    for (;;) {
        struct rte_mbuf *buffers[MOST_BURST];
        uint16_t count = rte_eth_rx_burst(0, queue, buffers, task.burst);
        if (task.acl) {
            const uint8_t *frames[MOST_BURST];
            uint32_t results[MOST_BURST];
            for (uint16_t i = 0; i < count; i++) {
                frames[i] = rte_pktmbuf_mtod(buffers[i], const uint8_t *);
            }
            rte_acl_classify(task.acl, frames, results, count, 1);
        }
        uint16_t sent = task.sends ? rte_eth_tx_burst(task.last_device, queue, buffers, count) : 0;
        rte_pktmbuf_free_bulk(buffers + sent, count - sent);
    }
    return 0;
}

static void start_device(uint16_t device, struct rte_mempool *pool)
{
    const struct rte_eth_conf config = {0};
    uint16_t queues = (uint16_t)rte_lcore_count();
    require(rte_eth_dev_configure(device, queues, queues, &config) == 0, "configure a device");
    for (uint16_t queue = 0; queue < queues; queue++) {
        require(rte_eth_rx_queue_setup(device, queue, DESCRIPTORS, 0, NULL, pool) == 0 &&
                    rte_eth_tx_queue_setup(device, queue, DESCRIPTORS, 0, NULL) == 0,
                "set up a queue");
    }
    require(rte_eth_dev_start(device) == 0, "start a device");
}

int main(int argc, char **argv)
{
    int taken = rte_eal_init(argc, argv);
    require(taken >= 0 && argc - taken >= 4, "start");
    argv += taken;
    struct task task = {
        .burst = (uint16_t)RTE_MIN(strtoul(argv[2], NULL, 10), (unsigned long)MOST_BURST),
        .last_device = (uint16_t)(rte_eth_dev_count_avail() - 1),
        .sends = strcmp(argv[3], "send") == 0,
        .acl = argv[4] ? build_acl(argv[4]) : NULL,
    };
    struct rte_mempool *pool =
        rte_pktmbuf_pool_create("packets", (unsigned)strtoul(argv[1], NULL, 10), POOL_CACHE, 0,
                                RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
    require(pool, "make the buffers");
    for (uint16_t device = 0; device < rte_eth_dev_count_avail(); device++) {
        start_device(device, pool);
    }
    return rte_eal_mp_remote_launch(loop, &task, CALL_MAIN);
}
