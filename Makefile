GO            ?= go
GOLANGCI_LINT ?= golangci-lint
HELM          ?= helm
GOVULNCHECK   ?= $(GO) run golang.org/x/vuln/cmd/govulncheck@v1.10.0
APIDIFF       ?= $(GO) run golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5
# Added to go test, as in: make test TESTFLAGS='-race -run Mutate'
TESTFLAGS     ?=
# Build tags that add the tests which need other programs, as in: make test TAGS=external
TAGS          ?=
# Added to the benchmark's flags, as in: make bench BENCHFLAGS='-work counter -rounds 3'
BENCHFLAGS    ?=
# Modules to leave out, as in: make vet SKIP='bench examples'
SKIP          :=
# As in: make dist VERSION=v1.2.3 TARGETS='linux/amd64 darwin/arm64'
VERSION       :=
TARGETS       := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64

# The last release, whose API has to keep working.
RELEASED      := e0bb7ab
# The oldest supported release of controller-runtime. The workspace selects the newest.
OLDEST_RUNTIME := v0.23.0
# No controller-runtime selects this release of Kubernetes yet, and it needs a newer Go.
NEXT_KUBERNETES := v0.38.0
NEXT_GO        ?= go1.27.0
# The Go release for the library's tests on the oldest. The go command downloads it.
OLDEST_GO     ?= go1.25.9

ALL_TAGS      := external,ansible,kopf
# The tag ansible is added where Ansible has kubernetes.core, and its Python has the Kubernetes client.
ANSIBLE_TAG    = $(shell ansible-doc -l kubernetes.core </dev/null 2>/dev/null | grep -q k8s_info && \
	ansible localhost -m command -a '{{ ansible_playbook_python }} -c "import kubernetes"' </dev/null >/dev/null 2>&1 && echo ansible)

# Tests wait on their servers much of the time, so a small machine runs more packages than it has cores.
OVERLAP       ?= $(if $(filter 1 2 3,$(shell getconf _NPROCESSORS_ONLN 2>/dev/null)),-p 4)

LIBRARY_MODULES := . internal/e2e
MODULES         := $(filter-out $(SKIP),$(LIBRARY_MODULES) cmd/truce examples bench)
# What make test runs, as in: make test PACKAGES=./trucetest
# One go test takes every module, so that no core is idle while a module's slowest package ends.
PACKAGES        := $(patsubst ././%,./%,$(MODULES:%=./%/...))
# $(call each,MODULES,COMMAND) runs a command in each module, and fails at the end if any run did.
each = @status=0; for module in $(1); do (cd $$module && $(2)) || status=1; done; exit $$status
# Goes before a command that fetches a commit of the library, so that it comes from this checkout.
from_checkout = GOPRIVATE=github.com/truce-k8s/truce GIT_CONFIG_COUNT=1 \
	GIT_CONFIG_KEY_0='url.$(CURDIR).insteadOf' GIT_CONFIG_VALUE_0=https://github.com/truce-k8s/truce

export GO
.PHONY: build demo test test-oldest assets docs vet vet-runtimes lint tidy pin check-pin vuln apidiff dist bench bench-commands soak

# With empty caches this takes minutes, and -v shows that it is at work.
build:
	$(GO) build -v -o bin/ ./cmd/truce

demo: build
	@bin/truce demo

test: assets docs
	$(eval TEST_TAGS := $(sort $(TAGS) $(ANSIBLE_TAG)))
	@$(GO) test $(OVERLAP) -timeout 30m -tags '$(TEST_TAGS)' $(TESTFLAGS) $(PACKAGES)
	$(if $(filter ansible,$(TEST_TAGS)),,@echo 'Left out: the tests that run Ansible. To get them: apt-get install ansible python3-kubernetes, or pip install ansible kubernetes')
	$(if $(filter external,$(TAGS)),,@echo 'Left out: the tests with kubectl, Python and Chromium. On Linux, install kubectl and the Debian packages python3-kubernetes and chromium, then: make test TAGS=external')

# Outside the workspace, the library gets the versions in its own go.mod.
test-oldest: assets
	$(call each,$(LIBRARY_MODULES),GOWORK=off GOTOOLCHAIN=$(OLDEST_GO) $(GO) test $(OVERLAP) -timeout 30m $(TESTFLAGS) ./...)

# The first build of the control plane is slow, so it is kept out of go test's time limit.
assets: build
	@bin/truce sandbox --print-assets --garbage-collection >/dev/null

# Checks the links, Go snippets and quoted messages of the Markdown pages.
docs:
	$(GO) test -count=1 -run 'TestLinks|TestSnippets|TestQuotedMessages' ./cmd/truce/internal/docs

vet:
	$(call each,$(MODULES),$(GO) vet -tags '$(ALL_TAGS)' ./...)

# Vets the library on the oldest controller-runtime and on the next client-go. controller-runtime's
# fake client does not build with that, so the root package is only built, without its tests.
vet-runtimes:
	GOWORK=off GOTOOLCHAIN=$(OLDEST_GO) $(GO) vet ./...
	mkdir -p bin && cp go.mod bin/next.mod && cp go.sum bin/next.sum
	GOWORK=off GOTOOLCHAIN=$(NEXT_GO) $(GO) get -modfile bin/next.mod sigs.k8s.io/controller-runtime@$$($(GO) list -m -f '{{.Version}}' sigs.k8s.io/controller-runtime) \
		$(addsuffix @$(NEXT_KUBERNETES),k8s.io/api k8s.io/apimachinery k8s.io/apiextensions-apiserver k8s.io/client-go)
	GOWORK=off GOTOOLCHAIN=$(NEXT_GO) $(GO) vet -modfile bin/next.mod -mod=mod ./internal/client ./internal/views ./internal/apply/...
	GOWORK=off GOTOOLCHAIN=$(NEXT_GO) $(GO) build -modfile bin/next.mod -mod=mod .

lint:
	$(call each,$(MODULES),$(GOLANGCI_LINT) run --config '$(CURDIR)/.golangci.yml' ./...)

# Fails if a module requires more or less than it uses, or the library more than its oldest controller-runtime.
tidy:
	$(call each,$(MODULES),$(from_checkout) $(GO) mod tidy -diff)
	tools/requirements.sh $(OLDEST_RUNTIME)

# Makes cmd/truce require the library as it is on main, and tidies its go.mod.
pin:
	@$(from_checkout) tools/pin.sh move

# Fails unless cmd/truce requires this checkout's library, and HEAD installs by its module path.
check-pin:
	@tools/pin.sh check
	$(from_checkout) GOBIN='$(CURDIR)/bin/installed' $(GO) install github.com/truce-k8s/truce/cmd/truce@$$(git rev-parse HEAD)
	bin/installed/truce version

vuln:
	$(call each,$(MODULES),$(GOVULNCHECK) ./...)

# Fails if the packages or the command lack something that the last release has.
apidiff:
	APIDIFF='$(APIDIFF)' tools/apidiff.sh $(RELEASED)
	$(GO) test ./cmd/truce -run TestRecord

dist:
	@tools/dist.sh '$(VERSION)' $(TARGETS)

bench:
	cd bench && $(GO) run ./library $(BENCHFLAGS)

# Times truce run, history, operator --plan and explain beside their peers. Needs Linux, kubectl and Helm.
bench-commands: assets
	$(GO) run ./bench/commands -truce bin/truce
	$(GO) run ./bench/helm -truce bin/truce -plan '$(HELM)'
	$(GO) test ./cmd/truce/internal/diagnose/logscan -run '^$$' -bench 'Command/(json|audit)|Command/conflicts/50MiB' -benchtime 1x

# The packages with property tests are those that ask for a seed.
soak: export TRUCE_SEED := $(or $(TRUCE_SEED),$(shell date +%s))
soak: assets
	@echo "To repeat this run: TRUCE_SEED=$$TRUCE_SEED make soak"
	$(GO) test -count=1 -timeout 2h ./internal/differentialtest -programs 2000
	$(GO) test -count=1 -timeout 2h $$(git grep -l 'seedtest\.Seed' -- '*_test.go' | sed 's|^|./|; s|[^/]*$$||' | sort -u)
	$(GO) test ./internal/e2e/proof -run TestHistories -count=1 -v -timeout 2h -soak -calls 100000
