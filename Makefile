GO            ?= go
GOLANGCI_LINT ?= golangci-lint
# Added to go test, as in: make test TESTFLAGS='-race -run Mutate'
TESTFLAGS     ?=
# Build tags that add the tests which need other programs, as in: make test TAGS=external
TAGS          ?=
ALL_TAGS      := external

MODULES := $(sort $(patsubst %/go.mod,%,$(shell find . -name go.mod -not -path '*/testdata/*' -not -path './.*')))
# Runs a command in every module, and fails at the end if any run did.
each = @status=0; for module in $(MODULES); do (cd $$module && $(1)) || status=1; done; exit $$status

.PHONY: build test assets vet lint bench soak

build:
	$(GO) build -o bin/ ./cmd/truce

test: assets
	$(call each,$(GO) test -timeout 30m -tags '$(TAGS)' $(TESTFLAGS) ./...)
	$(if $(filter external,$(TAGS)),,@echo 'Left out: the tests with kubectl, Python and Chromium. On Linux, install kubectl and the Debian packages python3-kubernetes and chromium, then: make test TAGS=external')

# The first build of the control plane is slow, so it is kept out of go test's time limit.
assets:
	@$(GO) run ./cmd/truce sandbox --print-assets --garbage-collection >/dev/null

vet:
	$(call each,$(GO) vet -tags '$(ALL_TAGS)' ./...)

lint:
	$(call each,$(GOLANGCI_LINT) run --config '$(CURDIR)/.golangci.yml' ./...)

# Added to the benchmark's flags, as in: make bench BENCHFLAGS='-work counter -rounds 3'
BENCHFLAGS ?=

bench:
	cd bench && $(GO) run ./library $(BENCHFLAGS)

soak: assets
	$(GO) test ./internal/e2e/proof -run TestHistories -count=1 -v -timeout 2h -soak -calls 100000
