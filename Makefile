# "make run" sets everything up and trains a small model. "make help" lists the rest.

DATA ?= ../shared/data

# pkgconf finds the ggml.pc that setup leaves beside link.pc; pkg-config 0.29 must be told.
WITH_GGML = PKG_CONFIG_PATH="$$PWD/third_party/ggml$${PKG_CONFIG_PATH:+:$$PKG_CONFIG_PATH}"

.PHONY: run setup build test race lint api conformance bench bench-test mpi-test cuda-standin gpu-bundle check-install clean help

run: setup ## Train a digit classifier; ARGS="--epochs 5" passes flags
	@$(WITH_GGML) go build -o bin/ ./cmd/ggml
	@bin/ggml train $(ARGS)

setup: ## Find or install ggml, after which plain go commands work
	@scripts/setup

build: setup ## Put every command and example in bin/
	$(WITH_GGML) go build -o bin/ ./cmd/... ./examples/...

test: setup ## Run the tests, and say what they skipped
	$(WITH_GGML) scripts/test -timeout 30m ./...

race: setup ## Run the tests under the race detector
	$(WITH_GGML) scripts/test -race -timeout 30m ./...

lint: setup ## Run go vet and golangci-lint on both modules
	@command -v golangci-lint >/dev/null || { echo "Install this first: golangci-lint 2." >&2; exit 1; }
	export $(WITH_GGML); for module in . bench; do (cd $$module && go vet ./... && golangci-lint run ./...) || exit; done

api: setup ## Record new exported names in api.txt
	$(WITH_GGML) go test -count=1 ./internal/test/apicheck -record

conformance: setup ## Replay ggmlR's recorded calls; DATA= names the reference data
	$(WITH_GGML) go run ./internal/test/conformance/cmd "$(DATA)"

bench: setup ## Time the binding beside its peers
	$(WITH_GGML) bench/run

bench-test: setup ## Run the tests of the benchmark's own module
	$(WITH_GGML) go test -C bench ./...

mpi-test: setup ## Run the tests that launch MPI jobs, with each mpiexec that GGML_TEST_MPIEXEC lists, or that on PATH
	$(WITH_GGML) scripts/test -count=1 -p 1 ./mpi/...
	$(WITH_GGML) scripts/test -count=1 -run 'Rank|MPI' ./cmd/ggml

cuda-standin: build ## Run the CUDA tests and the programs on a stand-in for a GPU; ARGS= passes flags to go test
	$(WITH_GGML) cuda/standin/run $(ARGS)

gpu-bundle: setup ## Pack the GPU tests and benchmarks for a machine without Go
	$(WITH_GGML) cuda/bundle/build

check-install: ## Install and use the module from outside the checkout
	scripts/check-install

clean: ## Remove what was built, but keep the ggml install
	rm -rf bin dist

help: ## List the targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / { printf "%-14s %s\n", $$1, $$2 }' Makefile
