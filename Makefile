GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT_DIR := $(CURDIR)/.tools/golangci-lint-$(GOLANGCI_LINT_VERSION)
GOLANGCI_LINT ?= $(GOLANGCI_LINT_DIR)/golangci-lint

.PHONY: build test lint tools demo bench

build:
	go build -o bin/mongoroute ./cmd/mongoroute

# -count=1, because go test's cache cannot see the binary and the servers that the tests run.
# -parallel, because those tests mostly wait for other processes.
test:
	go test -race -count=1 -parallel=4 -timeout=10m $(ARGS) ./...

lint: $(GOLANGCI_LINT)
	$(GOLANGCI_LINT) run --allow-parallel-runners ./...

# The tests install these on first use. This does it beforehand.
tools:
	go run ./scripts/install

demo: build
	go run ./cmd/demo $(ARGS)

bench: build
	go run ./bench $(ARGS)

$(GOLANGCI_LINT_DIR)/golangci-lint:
	GOBIN="$(GOLANGCI_LINT_DIR)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
