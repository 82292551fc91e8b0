GOLANGCI_LINT_VERSION := 2.12.2
GOLANGCI_LINT_DIR := $(CURDIR)/.tools/golangci-lint-$(GOLANGCI_LINT_VERSION)
GOLANGCI_LINT ?= $(GOLANGCI_LINT_DIR)/bin/golangci-lint
CONDA ?= $(or $(shell command -v micromamba || command -v mamba || command -v conda),$(error put micromamba, mamba or conda on PATH))
GOTESTSUM_VERSION := v1.13.0
GOTESTSUM_DIR := $(CURDIR)/.tools/gotestsum-$(GOTESTSUM_VERSION)
GOTESTSUM ?= $(GOTESTSUM_DIR)/gotestsum

PREFIX ?= /usr/local
VERSION ?= $(shell scripts/version)
FUZZTIME ?= 10m
TARGETS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

.PHONY: build install dist test lint tools demo bench chaos fuzz soak

build:
	go build -o bin/mongoroute ./cmd/mongoroute

install:
	scripts/stage "$(VERSION)" "$(DESTDIR)$(PREFIX)"

dist:
	scripts/dist "$(VERSION)" $(TARGETS)

# gotestsum ends with each test that was skipped or failed, and its reason.
test: export PATH := $(PATH):$(CURDIR)/.tools/promtool/bin
test: tools $(GOTESTSUM)
	$(GOTESTSUM) --format-hide-empty-pkg --raw-command -- scripts/test $(ARGS)

# The linter's cache keeps each finding's absolute path. Shared between checkouts, it would look
# for nolint comments in another one, and report what they excuse once that one is gone.
lint: export GOLANGCI_LINT_CACHE ?= $(CURDIR)/.tools/golangci-lint-cache
lint: $(GOLANGCI_LINT)
	$(GOLANGCI_LINT) run --allow-parallel-runners ./...

# The tests would install these on first use, within their time limit.
tools:
	go run ./scripts/install

# Built first, because go run reports Ctrl-C as a failure.
demo: build
	go build -o bin/demo ./cmd/demo
	bin/demo $(ARGS)

chaos:
	go run ./test/chaos $(ARGS)

fuzz:
	scripts/fuzz $(FUZZTIME) $(ARGS)

soak:
	go run ./test/soak $(ARGS)

bench: build
	go run ./bench $(ARGS)

$(GOLANGCI_LINT_DIR)/bin/golangci-lint:
	$(CONDA) create -y -q -p "$(GOLANGCI_LINT_DIR)" --override-channels -c conda-forge golangci-lint=$(GOLANGCI_LINT_VERSION)

$(GOTESTSUM_DIR)/gotestsum:
	GOBIN="$(GOTESTSUM_DIR)" go install gotest.tools/gotestsum@$(GOTESTSUM_VERSION)
