GO            ?= go
GOLANGCI_LINT ?= golangci-lint
GOVULNCHECK   ?= $(GO) run golang.org/x/vuln/cmd/govulncheck@v1.10.0
# Added to go test, as in: make test TESTFLAGS='-race -run Mutate'
TESTFLAGS     ?=
# Build tags that add the tests which need other programs, as in: make test TAGS=external
TAGS          ?=
# Added to the benchmark's flags, as in: make bench BENCHFLAGS='-work counter -rounds 3'
BENCHFLAGS    ?=
# As in: make dist VERSION=v1.2.3 TARGETS='linux/amd64 darwin/arm64'
VERSION       :=
TARGETS       :=

ALL_TAGS      := external,ansible
# The tag ansible is added where Ansible has kubernetes.core, and its Python has the Kubernetes client.
ANSIBLE_TAG    = $(shell ansible-doc -l kubernetes.core </dev/null 2>/dev/null | grep -q k8s_info && \
	ansible localhost -m command -a '{{ ansible_playbook_python }} -c "import kubernetes"' </dev/null >/dev/null 2>&1 && echo ansible)

# Tests wait on their servers much of the time, so a small machine runs more packages than it has cores.
OVERLAP       ?= $(if $(filter 1 2 3,$(shell getconf _NPROCESSORS_ONLN 2>/dev/null)),-p 4)

MODULES := $(sort $(patsubst %/go.mod,%,$(shell find . -name go.mod -not -path '*/testdata/*' -not -path './.*')))
# Runs a command in every module, and fails at the end if any run did.
each = @status=0; for module in $(MODULES); do (cd $$module && $(1)) || status=1; done; exit $$status
# Goes before a label and a command that can be silent for minutes.
progress = '$(CURDIR)/bin/tools/progress'

.PHONY: build demo test assets docs vet lint tidy vuln apidiff api dist bench soak progress

build: progress
	@$(progress) compiling $(GO) build -o bin/ ./cmd/truce

demo: build
	@bin/truce demo

test: assets
	$(eval TEST_TAGS := $(sort $(TAGS) $(ANSIBLE_TAG)))
	$(call each,$(progress) 'compiling and running tests' $(GO) test $(OVERLAP) -timeout 30m -tags '$(TEST_TAGS)' $(TESTFLAGS) ./...)
	$(if $(filter ansible,$(TEST_TAGS)),,@echo 'Left out: the tests that run Ansible. To get them: apt-get install ansible python3-kubernetes, or pip install ansible kubernetes')
	$(if $(filter external,$(TAGS)),,@echo 'Left out: the tests with kubectl, Python and Chromium. On Linux, install kubectl and the Debian packages python3-kubernetes and chromium, then: make test TAGS=external')

# The first build of the control plane is slow, so it is kept out of go test's time limit.
assets: build
	@bin/truce sandbox --print-assets --garbage-collection >/dev/null

# Checks the links and the Go snippets of the Markdown pages.
docs:
	$(GO) test -count=1 -run 'TestLinks|TestSnippets' ./cmd/truce/internal/docs

vet:
	$(call each,$(GO) vet -tags '$(ALL_TAGS)' ./...)

lint:
	$(call each,$(GOLANGCI_LINT) run --config '$(CURDIR)/.golangci.yml' ./...)

# Fails if a module requires what it does not use.
tidy:
	$(call each,$(GO) mod tidy -diff)

vuln:
	$(call each,$(GOVULNCHECK) ./...)

# Fails unless the packages and the command are as recorded in api/.
apidiff:
	$(GO) run -C tools ./api -module ..
	$(GO) test ./cmd/truce -run TestRecord -count=1

# Records additions, and refuses incompatible changes.
api:
	$(GO) run -C tools ./api -module .. -update
	$(GO) test ./cmd/truce -run TestRecord -count=1 -record

dist:
	@$(GO) run -C tools ./dist -module .. -version '$(VERSION)' -targets '$(TARGETS)'

bench:
	cd bench && $(GO) run ./library $(BENCHFLAGS)

soak: assets
	$(GO) test ./internal/e2e/proof -run TestHistories -count=1 -v -timeout 2h -soak -calls 100000

progress:
	@$(GO) build -C tools -o $(progress) ./progress
