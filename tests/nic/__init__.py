"""`make nic`: the packaged rewriter on a NIC that qemu emulates, with DPDK's own driver for it."""
