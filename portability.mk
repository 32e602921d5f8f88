# The rewriter's tests on other platforms. The Makefile includes this file.

# The folder that keeps the Debian 13 root file system from one run to the next.
DEBIAN_ROOT ?= build/debian-13

.PHONY: test-dpdk-24.11 test-arm64 portability-packages

# TESTS names what pytest is to run; the default is tests/rewriters. MIRROR names a Debian mirror for a new root.
test-dpdk-24.11 test-arm64: test-%: build lab-packages test-packages portability-packages
	$(SUDO) env PATH="$$PATH" $(PASSED_ON) MIRROR="$(MIRROR)" \
		tests/portability/run $* $(DEBIAN_ROOT) -o testpaths=tests/rewriters $(TESTS)

portability-packages:
	@$(MAKE) --no-print-directory test-packages TEST_PACKAGES='debian-archive-keyring debootstrap'
