# The front door. Each target installs what it lacks; system packages need root or sudo.

PYTHON ?= python3
SWITCH ?= ovs
ROUNDS ?= 4000
SEEDS ?= 0:22000
WORKERS ?= 2
EXAMPLES ?= 100
DEBIAN_ROOT ?= build/debian-13
BIN := $(CURDIR)/.venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
PASSED_ON = $(foreach name,$(filter CHAINFOLD_%,$(.VARIABLES)),$(name)="$($(name))")
export PATH := $(BIN):$(PATH):/usr/sbin:/sbin

BUILD_PACKAGES := build-essential git libdpdk-dev libjansson-dev pkg-config python3-dev python3-venv
LAB_PACKAGES := curl ethtool iperf3 iproute2 iptables iputils-ping mininet net-tools openvswitch-switch procps traceroute
ROUTING_PACKAGES := bird2 frr gobgpd
TEST_PACKAGES := $(ROUTING_PACKAGES) conntrack coturn etcd-server faketime ipset iputils-tracepath nftables openssl prometheus spin tshark
DEB_PACKAGES := debhelper
NIC_PACKAGES := debootstrap e2fsprogs openssl
PORTABILITY_PACKAGES := debian-archive-keyring debootstrap
LINT_PACKAGES := clang-format clang-tidy

# Python code is run in place, so only these call for a new build.
SOURCES := pyproject.toml meson.build meson.options $(shell find rewriters workers -type f)
C_FILES := $(shell find rewriters workers benchmarks tests -name '*.[ch]')
VERSION := $(shell sed -n "s/^  version: '\(.*\)',/\1/p" meson.build)
DEBS := $(foreach name,chainfold chainfold-rewriter,$(CURDIR)/dist/$(name)_$(VERSION)_amd64.deb)

# The tests that need no switch, no root and no large input.
UNIT_TESTS := tests/synthesizer/model tests/synthesizer/ir tests/synthesizer/passes/test_loops.py \
	tests/synthesizer/explain/test_check.py tests/synthesizer/explain/test_flow_changes.py \
	tests/synthesizer/backends/test_linking.py tests/synthesizer/verify/test_assertions.py \
	$(addprefix tests/synthesizer/frontends/test_,$(addsuffix .py,cisco cisco_interfaces click filters yaml_errors)) tests/synthesizer/frontends/routes/test_routes.py \
	$(addprefix tests/controller/,build store switch natlog/test_report_times.py natlog/test_whois_answers.py) \
	$(addprefix tests/rewriters/,test_edits.py test_refusals.py carrier_nat/test_mapping.py) tests/system/test_doc_links.py

.PHONY: check bench bench-live bench-ring chaos nic tools build demo edge test test-dpdk-24.11 test-arm64 slow lint lint-c lint-python format sanitized fuzz fuzz-api campaign mutation p4info clean deb build-packages deb-packages lab-packages lint-packages nic-packages portability-packages routing-packages test-packages

# Byte code is written here too, as pip would, for a Python that is told not to write it.
build: .venv/installed
	@python -m compileall -q chainfold agent cli common controller synthesizer topologies

demo: build lab-packages
	$(SUDO) env PATH="$$PATH" chainfold demo --switch $(SWITCH)

# Two upstreams with BGP and BFD, a bundle and a carrier NAT, at a prompt.
edge: build lab-packages routing-packages
	$(SUDO) env PATH="$$PATH" chainfold edge --switch $(SWITCH)

test: build tools lab-packages test-packages sanitized
	$(SUDO) env PATH="$$PATH" $(PASSED_ON) pytest -n 2 --dist worksteal $(TESTS)

# The rewriter's tests, or TESTS, against a build from Debian 13, whose root file system is kept in DEBIAN_ROOT.
test-dpdk-24.11 test-arm64: test-%: build lab-packages test-packages portability-packages
	$(SUDO) env PATH="$$PATH" $(PASSED_ON) MIRROR="$(MIRROR)" \
		tests/portability/run $* $(DEBIAN_ROOT) -o testpaths=tests/rewriters $(TESTS)

check: lint-python lint-packages
	clang-format --dry-run --Werror $(C_FILES)
	pytest -q -n 2 --dist worksteal -m 'not slow and not p4' $(UNIT_TESTS)

slow:
	$(MAKE) test TESTS='-m slow'

lint: lint-python lint-c

lint-python: build
	ruff check .
	ruff format --check .
	lint-imports --no-logo
	mypy

lint-c: lint-packages build/sanitized/build.ninja
	clang-format --dry-run --Werror $(C_FILES)
	echo $(filter %.c,$(C_FILES)) | xargs -n 1 -P 2 clang-tidy --quiet -p build/sanitized

format: .venv/tools lint-packages
	ruff check --quiet --fix-only .
	ruff format .
	clang-format -i $(C_FILES)

sanitized: build/sanitized/build.ninja
	ninja -C build/sanitized all rewriters/fuzz-engine

# A longer run of the fuzzer than `make test` makes.
fuzz: build sanitized
	for chain in examples/*/chain.* tests/rewriters/fuzzed/*.yaml tests/rewriters/*/fuzzed/*.yaml; do \
		PYTHONPATH=$(CURDIR)/tests python -m support.program_file $$chain build/fuzz.program && \
		build/sanitized/rewriters/fuzz-engine build/fuzz.program $(ROUNDS) $$$$ || exit 1; \
	done

# schemathesis against a real rack's API, with EXAMPLES requests to each route. SEED repeats a run.
fuzz-api: build lab-packages build/schemathesis/bin/schemathesis
	$(SUDO) env PATH="$$PATH" PYTHONPATH=$(CURDIR)/tests python -m support.api_fuzzing \
		$(CURDIR)/build/schemathesis/bin/schemathesis $(EXAMPLES) $(SEED)

# Random chains FIRST:END. It goes on from the results in build/campaign; remove them to start afresh.
campaign: build
	python tests/campaign.py $(SEEDS) --workers $(WORKERS) -o build/campaign

# Changes to compiled files, each caught by the verifier or shown harmless. CASES may be `p4` or `isp-edge`.
mutation: build lab-packages
	$(SUDO) env PATH="$$PATH" PYTHONPATH=tests python -m support.mutation.campaign $(CASES)

# Changes, scales and breaks a rack under traffic. CHECKS may name some, or a switch.
chaos: build lab-packages test-packages
	$(SUDO) env PATH="$$PATH" $(PASSED_ON) PYTHONPATH=$(CURDIR):$(CURDIR)/tests python -m chaos $(CHECKS)

# The Debian packages in a guest of qemu, on an emulated NIC with DPDK's own driver.
nic: build deb lab-packages nic-packages
	$(SUDO) env PATH="$$PATH" tests/nic/build-guest build/nic $(DEBS)
	$(SUDO) env PATH="$$PATH" PYTHONPATH=$(CURDIR)/tests python -m nic build/nic $(firstword $(DEBS))

# PARTS names the experiments to run; the default is all.
bench: build tools
	$(SUDO) env PATH="$$PATH" $(PASSED_ON) python -m benchmarks --tools build/package/benchmarks -o build/bench $(PARTS)

# A million routes, and blocks, on whole racks. PARTS names some.
bench-live: build lab-packages routing-packages
	$(SUDO) env PATH="$$PATH" $(PASSED_ON) python -m benchmarks.live $(PARTS)

# The shared ring against two one-way rings and memif. It fails below its targets.
bench-ring: build
	ninja -C build/package benchmarks/ring
	python -m benchmarks.rings --tools build/package/benchmarks -o build/bench

# What the benchmarks and the tests load beside the rewriter.
tools: build
	ninja -C build/package benchmarks/libtap.so benchmarks/liblate-tap.so benchmarks/yardstick \
		rewriters/libflow-recorder.so rewriters/libnic-stand-in.so rewriters/libslow-threads.so

# Debian packages, in dist/.
deb: build-packages deb-packages
	packaging/build-deb dist

# After an edit of the P4 program. It is kept so that `compile` needs no p4c.
p4info:
	mkdir -p build
	cd p4src && p4c-bm2-ss --Werror v1model.p4 -o ../build/v1model.json --p4runtime-files v1model.p4info.txt

clean:
	for folder in build/nic build/debian-13 build/portability; do [ ! -d $$folder ] || $(SUDO) rm -rf $$folder; done
	rm -rf .venv build dist chainfold/bin chainfold/include chainfold/lib

.venv/tools: pyproject.toml meson.options | build-packages
	rm -rf build/package
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@# Builds are not isolated, so that the rewriter's is incremental. os-ken's ovs needs setuptools.
	$(BIN)/pip install --quiet meson-python ninja 'setuptools>=70.1'
	touch $@

.venv/installed: .venv/tools $(SOURCES)
	pip install --quiet --no-build-isolation --config-settings=build-dir=build/package \
		--config-settings=setup-args=-Drewriter=enabled --config-settings=setup-args=-Din_place=true '.[dev]'
	@# The compiled parts must be found beside the Python code, as they are in a wheel.
	cd chainfold && for part in bin include lib; do ln -sf ../.venv/lib/python3*/site-packages/chainfold/$$part .; done
	touch $@

# Apart from .venv, so that its needs do not choose the versions of chainfold's libraries.
build/schemathesis/bin/schemathesis: | build-packages
	$(PYTHON) -m venv build/schemathesis
	build/schemathesis/bin/pip install --quiet 'schemathesis>=4.32,<5'

build/sanitized/build.ninja: | .venv/tools
	meson setup build/sanitized -Drewriter=enabled -Dwerror=true -Dbuildtype=debugoptimized \
		-Db_sanitize=address,undefined -Dc_args=-fno-sanitize-recover=all

build-packages: WANTED = $(BUILD_PACKAGES)
deb-packages: WANTED = $(DEB_PACKAGES)
lab-packages: WANTED = $(LAB_PACKAGES)
lint-packages: WANTED = $(LINT_PACKAGES)
nic-packages: WANTED = $(NIC_PACKAGES)
portability-packages: WANTED = $(PORTABILITY_PACKAGES)
routing-packages: WANTED = $(ROUTING_PACKAGES)
test-packages: WANTED = $(TEST_PACKAGES)
# Debian starts a server as it installs it. The tests run their own.
build-packages deb-packages lab-packages lint-packages nic-packages portability-packages routing-packages test-packages:
	@command -v dpkg-query >/dev/null || { echo "Not Debian: assuming the equivalents of $(WANTED)"; exit 0; }; \
	missing=$$(for name in $(WANTED); do \
		dpkg-query -W -f '$${Status}' $$name 2>/dev/null | grep -q 'ok installed' || echo $$name; \
	done); \
	[ -z "$$missing" ] || { $(SUDO) apt-get update && \
		$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $$missing; } || exit 1; \
	for name in $$missing; do \
		case $$name in bird2|coturn|etcd-server|frr|gobgpd|prometheus) unit=$${name%-server}; \
			$(SUDO) systemctl disable --now $${unit%2} 2>/dev/null || true; esac; \
	done
