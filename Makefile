CLANG        ?= clang-19
CLANG_FORMAT ?= clang-format-19
LLVM_STRIP   ?= llvm-strip-19

# Loading BPF programs and creating network namespaces need root.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

# LONG=1 selects the long form of each test, and adds the mutants, the packages and Linux 6.1.
LONG ?=
TEST_BINARY     = lbctl
RELEASED_BINARY = bin/lbctl-0.1.0

# sudo clears the environment, so the tests get theirs through env.
GO_TEST = go test -count=1 -exec '$(SUDO) env "PATH=$(PATH):/usr/sbin:/sbin" "CI=$(CI)" "LBCTL_TEST_LONG=$(LONG)" \
	"LBCTL_BINARY=$(CURDIR)/$(TEST_BINARY)" "LBCTL_RELEASED_BINARY=$(CURDIR)/$(RELEASED_BINARY)" \
	"LBCTL_TEST_DIST=$(LBCTL_TEST_DIST)" "LBCTL_TEST_KERNEL=$(LBCTL_TEST_KERNEL)"'

.PHONY: build demo test race soak churn bench dist generate lint clean

build:
	CGO_ENABLED=0 go build -trimpath -o lbctl ./cmd/lbctl

demo: build
	$(SUDO) ./lbctl demo

# With the same flags as the binaries, the tests reuse their compiled packages.
test: build $(RELEASED_BINARY)
	$(if $(SUDO),$(SUDO) true)
	CGO_ENABLED=0 $(GO_TEST) -trimpath -timeout 20m ./...
	CGO_ENABLED=0 go -C bench/peers test -trimpath ./...

# Runs the tests, and the daemons and commands that they start, under the race detector. It needs a C compiler.
race: TEST_BINARY = bin/lbctl-race
race: $(RELEASED_BINARY)
	$(if $(SUDO),$(SUDO) true)
	CGO_ENABLED=1 go build -trimpath -race -o $(TEST_BINARY) ./cmd/lbctl
	CGO_ENABLED=1 $(GO_TEST) -trimpath -race -timeout 20m ./...

# Exit status 3 means that the git history lacks the release, and the upgrade test then says so.
$(RELEASED_BINARY): e2e/testdata/build-release
	e2e/testdata/build-release $@ || [ $$? = 3 ]

# Runs the chaos test for the duration SOAK.
SOAK ?= 20m
SEED ?= 1
soak: CI = true
soak: build
	$(GO_TEST) -v -timeout 0 -run '^TestSoak$$' ./e2e -chaos.soak $(SOAK) -chaos.seed $(SEED)

# Sends one backend 10,000 short connections a second through mode nat, for the duration CHURN.
CHURN ?= 3m
churn: CI = true
churn: build
	$(GO_TEST) -timeout 0 -run '^$$' -bench '^BenchmarkNATChurn$$' -benchtime 1x ./e2e -nat.churn $(CHURN)

# PARTS selects any of: packets wire control libraries hash.
bench:
	bench/run $(PARTS)

# Builds the binaries, archives and packages in dist/; see docs/install.md.
dist:
	packaging/build

# Rebuilds the committed BPF objects. It needs clang and libbpf's headers.
generate:
	BPF2GO_CC=$(CLANG) BPF2GO_STRIP=$(LLVM_STRIP) \
	BPF2GO_CFLAGS='-O2 -g -Wall -Werror -mcpu=v3 -fno-strict-aliasing -I/usr/include/$(shell uname -m)-linux-gnu' \
	go generate ./bpf

lint:
	go vet ./...
	go -C bench/peers vet ./...
	GOOS=darwin go vet ./cmd/... ./internal/cli/...
	GOOS=windows go vet ./cmd/... ./internal/cli/...
	GOARCH=arm64 go vet ./cmd/... ./internal/cli/...
	golangci-lint run ./...
	cd bench/peers && golangci-lint run ./...
	$(CLANG_FORMAT) --dry-run --Werror bpf/*.c bpf/*.h bpf/*/*.h

clean:
	rm -rf lbctl bin dist
