GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
NFPM_PACKAGE := github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0

# Tests and linters compile with the binary's own settings, so the large dependencies are compiled only once for all.
export CGO_ENABLED := 0
export GOFLAGS += -trimpath

BINARY ?= bin/nodeagent
PREFIX ?= /usr/local
DIST ?= dist
ARCHES ?= amd64 arm64
FORMATS ?= deb rpm tar.gz

VERSION ?= $(shell git describe --tags --match 'v*' --dirty 2>/dev/null || echo "v0.0.0+$$(git describe --always --dirty --exclude '*' 2>/dev/null || echo unknown)")
BUILD := go build -buildvcs=false -ldflags '-s -w -X main.version=$(VERSION)'
LINTER := bin/$(subst @,-,$(notdir $(GOLANGCI_LINT)))
NFPM := bin/$(subst @,-,$(notdir $(NFPM_PACKAGE)))
SCRIPTS := $(wildcard .ci/run scripts/* packaging/*.sh packaging/*/*.sh test/*/*.sh)

.PHONY: build install packages check test test-full lint unit lab mutate soak soak-lab soak-histories vm-test conformance kubernetes-release generate demo demo-down bench clean

build:
	$(BUILD) -o '$(BINARY)' ./cmd/nodeagent

install:
	umask 022 && $(BUILD) -o '$(DESTDIR)$(PREFIX)/bin/nodeagent' ./cmd/nodeagent
	packaging/install.sh '$(DESTDIR)' '$(PREFIX)' '$(VERSION)'

$(NFPM):
	GOBIN=$(CURDIR)/bin go install $(NFPM_PACKAGE)
	mv bin/nfpm $@

# make passes SIGNING_KEY in the environment, if it is given.
packages: $(NFPM)
	NFPM='$(abspath $(NFPM))' VERSION='$(VERSION)' ARCHES='$(ARCHES)' FORMATS='$(FORMATS)' packaging/build.sh '$(DIST)'

# What to run before each commit. Go's test cache skips the packages that have not changed.
check: lint
	go test ./cmd/... ./internal/... ./packaging/... ./test/docs

test: lint unit lab

# The same on the newest releases, which are built once, and the tests that need those.
test-full:
	scripts/install-tools
	FULL=1 $(MAKE) unit lab

$(LINTER):
	GOBIN=$(CURDIR)/bin go install $(GOLANGCI_LINT)
	mv bin/golangci-lint $@

lint: $(LINTER)
	go vet ./...
	$(LINTER) run
	shellcheck $(SCRIPTS)

# The tests of the binary build it themselves, which Go's test cache cannot see. The race detector makes the
# lifecycle tests ten times slower, so it runs the packages' own tests and a few simulated histories.
unit:
	HISTORIES=100 go test -count=1 -timeout 60m $$(go list ./packaging/... ./test/... | grep -v /test/lab)
	CGO_ENABLED=1 go test -race -count=1 -timeout 60m ./cmd/... ./internal/...
	CGO_ENABLED=1 HISTORIES=4 go test -race -count=1 -timeout 30m ./test/lifecycle -run Simulation

lab:
	@if [ "$$(id -u)" = 0 ] || [ "$$CI" = true ]; then set -x; go test -count=1 -timeout $(if $(FULL),6h,2h) ./test/lab $(ARGS); \
	else echo "skipped the lab, which needs root"; fi

# Checks that the tests of the packages that decide catch wrong code. ARGS may give -match REGEXP.
mutate:
	go run ./test/mutate $(ARGS)

soak: soak-lab soak-histories

soak-lab:
	SOAK=1 go test -count=1 -timeout 5h -v ./test/lab -run 'PowerCuts|Soak'

# The histories use a simulated clock, so with make -j2 they can take the CPU that the lab leaves.
soak-histories:
	HISTORIES=3000 nice -n 19 go test -count=1 -timeout 8h ./test/lifecycle -run Simulation

vm-test:
	scripts/install-tools qemu-system-x86 socat genisoimage e2fsprogs
	FULL=1 VM=1 go test -count=1 -timeout 180m -v ./test/vm $(ARGS)

conformance:
	scripts/install-tools
	FULL=1 CONFORMANCE=1 go test -count=1 -timeout 6h -v ./test/conformance

# Adds the Kubernetes release RELEASE, such as 1.38.0, to the tables, and makes it the one that is assumed.
kubernetes-release:
	$(if $(RELEASE),,$(error give RELEASE, such as 1.38.0))
	go get $(addsuffix @v0.$(patsubst 1.%,%,$(RELEASE)),k8s.io/apiserver k8s.io/kube-proxy k8s.io/kube-scheduler k8s.io/kubelet)
	go mod tidy
	UPDATE=1 go test -count=1 ./internal/config/kube -run FieldTable
	go run ./test/tables $(RELEASE)
	$(MAKE) generate

# Rewrites the golden files, the reference pages, the man pages and the JSON Schema.
generate:
	UPDATE=1 go test -count=1 ./cmd/... ./internal/...

demo:
	@scripts/install-tools
	@PATH="$$PATH:/usr/local/go/bin" && go build -o bin/demo ./test/demo && exec bin/demo $(if $(filter 1,$(KEEP)),keep)

demo-down:
	@if [ -x bin/demo ]; then bin/demo down; fi

clean:
	rm -rf bin dist

# On the newest releases, which are built once. ARGS may give -rounds N, and name rows.
bench:
	@scripts/install-tools
	@PATH="$$PATH:/usr/local/go/bin" && go build -o bin/bench ./test/bench && FULL=1 exec bin/bench $(ARGS)
