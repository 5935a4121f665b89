# Every cargo command covers the whole workspace with one profile, so the AWS SDK is compiled once.

TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
BIN = $(TARGET_DIR)/$(shell rustc --print host-tuple)/debug
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=KEEP,BERTH_LAB_CACHE,BERTH_LAB_JOBS,BERTH_LAB_RUNS)
SCENARIOS = $(AS_ROOT) $(BIN)/berth-scenarios

# Passed through the environment, so that a path may hold any character.
export BINARIES FILE NAME

.PHONY: release release-aarch64 dist dist-test demo demo-down test test-slow test-aws soak planted fuzz scenario bench docs lint build ready notice-demo notice-test tools
.NOTPARALLEL:

demo: notice-demo ready
	$(SCENARIOS) demo $(if $(value FILE),--file "$$FILE") $(if $(KEEP),--keep)

demo-down:
	$(SCENARIOS) down

test: notice-test ready
	cargo test --locked --workspace
	cargo test --locked --workspace --test lab_says_no \
		--config "target.'cfg(unix)'.runner='$(or $(AS_ROOT),env)'" -- --ignored
	$(SCENARIOS) suite

test-slow: ready
	$(SCENARIOS) suite --slow

# Spends money. Its first line refuses, before any build, unless BILL_ACCOUNT and REGION are given.
test-aws:
	@tests/aws/smoke.sh notice
	$(if $(value BINARIES),,$(MAKE) release)
	BINARIES="$${BINARIES:-$(RELEASE_BIN)}" tests/aws/smoke.sh run

# Each of the three simulations runs this many seeds. Only berth's own crates are optimised, so the AWS SDK is not built again.
SEEDS ?= 33334
soak: tools
	BERTH_SEEDS=$(SEEDS) cargo test --locked --workspace --bin berth --bin berth-agent --no-fail-fast \
		--config profile.dev.opt-level=2 --config 'profile.dev.package."*".opt-level=0' \
		under_faults_$(NAME) -- --test-threads=1 --nocapture

planted: tools build
	$(BIN)/berth-scenarios plant $$NAME

fuzz: tools
	tests/fuzz/run.sh $(TARGET_DIR)/fuzz $${NAME:-cluster user-data records}

scenario: ready
	$(SCENARIOS) run $$NAME

# With BINARIES=DIR, it measures the berth and berth-agent there, and makes no release build.
bench: ready $(if $(value BINARIES),,release)
	$(AS_ROOT) tests/lab/setup.sh bench
	$(SCENARIOS) bench $$NAME --binaries "$${BINARIES:-$(RELEASE_BIN)}" --json $(TARGET_DIR)/bench.json

# The one place for the flags of a release. A change to them compiles the AWS SDK again.
RELEASE := RUSTFLAGS="-C target-feature=+crt-static -C force-unwind-tables=no" AWS_LC_SYS_NO_JITTER_ENTROPY=1 \
	cargo rustc --release --locked
# A smaller agent. Folding identical code needs Rust's own linker, and packed relocations need glibc 2.36.
HAS_LLD = $(shell test "$$(uname -m)" = x86_64 && test -x "$$(rustc --print target-libdir)/../bin/rust-lld" && echo yes)
HAS_RELR = $(shell { echo glibc 2.36; getconf GNU_LIBC_VERSION; } | sort -VC && echo yes)
SHRINK := -Wl,--icf=all,-O2,--no-eh-frame-hdr,-T,packaging/agent.ld
PACK := ,-z,pack-relative-relocs
AGENT_FLAGS = $(if $(HAS_LLD),-Clink-arg=$(SHRINK)$(if $(HAS_RELR),$(PACK)))
RELEASE_BIN = $(TARGET_DIR)/dist/$(shell rustc --print host-tuple)/release
DIST ?= $(TARGET_DIR)/packages

AARCH64 := aarch64-unknown-linux-gnu
AARCH64_RUSTC ?= rustc
AARCH64_AGENT := $(TARGET_DIR)/dist-aarch64/$(AARCH64)/release/berth-agent
CAN_CROSS = $(shell test -d "$$($(AARCH64_RUSTC) --print target-libdir --target $(AARCH64))" && command -v aarch64-linux-gnu-gcc)

release: tools
	CARGO_TARGET_DIR=$(TARGET_DIR)/dist $(RELEASE) --target host-tuple -p berth-agent -- $(AGENT_FLAGS)
	CARGO_TARGET_DIR=$(TARGET_DIR)/dist $(RELEASE) --target host-tuple -p berth --bin berth

# The compiler that has this target may be older than the workspace's.
release-aarch64:
	CARGO_TARGET_DIR=$(TARGET_DIR)/dist-aarch64 RUSTC=$(AARCH64_RUSTC) CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
		$(RELEASE) --ignore-rust-version --target $(AARCH64) -p berth-agent
	if command -v qemu-aarch64; then echo '#!/bin/sh' | qemu-aarch64 $(AARCH64_AGENT) plan --user-data /dev/stdin; \
	else echo "The aarch64 agent has not been run: that needs qemu-user." >&2; fi

dist: release
	$(if $(CAN_CROSS),$(MAKE) release-aarch64)
	packaging/dist.sh $(DIST) $(RELEASE_BIN)/berth $(RELEASE_BIN)/berth-agent $(if $(CAN_CROSS),$(AARCH64_AGENT))
	@$(if $(CAN_CROSS),,echo "No aarch64 agent: it needs \`rustup target add $(AARCH64)\` and the packages gcc-aarch64-linux-gnu and libc6-dev-arm64-cross." >&2)

dist-test: ready
	$(SCENARIOS) installed $(DIST)

# A test fails when these two are stale.
docs: build
	$(BIN)/berth schema > docs/reference/cluster.schema.json
	$(BIN)/berth schema --markdown > docs/reference/keys.md

# Its own target folder, so that it can run beside a build.
lint: tools
	cargo fmt --all --check
	cargo fmt --check --manifest-path tests/fuzz/Cargo.toml
	git ls-files -z '*.sh' .ci/run 'packaging/deb/p*' tests/lab/image/init tests/lab/image/udevadm tests/lab/image/lsblk | xargs -0 shellcheck
	cargo clippy --locked --workspace --all-targets --target-dir $(TARGET_DIR)/clippy -- -D warnings

build:
	cargo build --locked --workspace

# The lab's downloads run beside the build.
ready: tools
	$(AS_ROOT) tests/lab/setup.sh & setup=$$!; cargo build --locked --workspace; built=$$?; wait $$setup && exit $$built

PACKAGES := build-essential e2fsprogs fdisk git rpm shellcheck

tools:
	@command -v cargo >/dev/null || { echo "cargo is not on the PATH. Install Rust, and run make without sudo." >&2; exit 1; }
	@test "$$(dpkg-query -W -f '$${db:Status-Status}\n' $(PACKAGES) 2>&1 | sort -u)" = installed || { \
		$(AS_ROOT) apt-get update -qq && \
		$(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $(PACKAGES); }

notice-demo: TIME := about 25 minutes the first time, on two cores, and 2 minutes after that
notice-test: TIME := an estimated 55 minutes the first time, on two cores, and 35 after that
notice-demo notice-test:
	@echo "This needs root (it uses sudo), 10 GB of memory and 20 GB of disk. It takes $(TIME)."
	@echo "It installs, with apt: $(PACKAGES), mmdebstrap, systemd-container, nftables, iproute2, util-linux,"
	@echo "debian-archive-keyring, python3-venv, curl, gpg, gpg-agent, ca-certificates, apt-utils and jq."
	@echo "It puts a Debian 13 image, Kubernetes, moto and cfn-lint in $${BERTH_LAB_CACHE:-/var/cache/berth-lab}. Nothing is sent to AWS."
# The first build outlasts sudo's memory of the password, so that is kept fresh for as long as make runs.
	@$(if $(AS_ROOT),sudo -v && { while sleep 60 && kill -0 $$PPID && sudo -nv; do :; done >/dev/null 2>&1 & })
