package helm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
)

const (
	sdkPrefix = "helm.sdk.operatorframework.io/"

	finalizer       = sdkPrefix + "uninstall-release"
	legacyFinalizer = "uninstall-helm-release"

	upgradeForceAnnotation  = sdkPrefix + "upgrade-force"
	rollbackForceAnnotation = sdkPrefix + "rollback-force"
	uninstallWaitAnnotation = sdkPrefix + "uninstall-wait"
	periodAnnotation        = sdkPrefix + "reconcile-period"

	// retryAnnotation has no meaning of its own: a change of any of our annotations brings a new attempt.
	retryAnnotation = operator.Prefix + "retry"
)

// Options are the settings of all Helm watches.
type Options struct {
	// SuppressOverrideValues keeps the values of overrides out of Events.
	SuppressOverrideValues bool
}

// Runtime returns the runtime of the watches that name a chart.
func Runtime(options Options) operator.Runtime {
	memory := newMemoryBudget(debug.SetMemoryLimit(-1))
	return operator.Runtime{
		Name:            "helm",
		Marks:           []string{"chart"},
		ReconcilePeriod: time.Minute,
		MetricsAddress:  ":8080",
		ProbeAddress:    ":8081",
		Load:            func(e *operator.Entry) (operator.Handler, error) { return load(e, options, memory) },
	}
}

// handler runs one watch.
type handler struct {
	Options
	chart           *chartSource
	overrides       overrides
	lookupsExpire   bool
	maxHistory      int
	maxAttempts     int // Zero is no limit.
	targetNamespace string

	controller *operator.Controller
	server     *serverFacts
	informers  *informers
	memory     *memoryBudget

	mu     sync.Mutex
	states map[types.NamespacedName]*state
}

// state is what is kept of one resource between reconciles.
type state struct {
	uid types.UID
	// settled identifies the inputs and server for which deployed was last found current.
	settled string
	// deployed is nil while there is none, or it has not been read.
	deployed *summary
	// midway means that an attempt has begun to change objects, so that differing from deployed is no drift.
	midway bool
	// stored has the version of each of the release's Secrets, as of loadedAt and our writes since.
	stored   map[string]string
	loadedAt time.Time
	seen     map[ref]*observation
	attempts backoff
	// failing means that an attempt has failed, and none has succeeded since.
	failing bool
}

func load(e *operator.Entry, options Options, memory *memoryBudget) (*handler, error) {
	h := &handler{Options: options, memory: memory, maxHistory: 10, states: map[types.NamespacedName]*state{}}
	var (
		path, dryRun string
		given        map[string]string
		err          error
	)
	operator.Key(e, "chart", &path)
	operator.Key(e, "overrideValues", &given)
	operator.Key(e, "dryRunOption", &dryRun)
	operator.Key(e, "maxHistory", &h.maxHistory)
	operator.Key(e, "maxAttempts", &h.maxAttempts)
	operator.Key(e, "targetNamespace", &h.targetNamespace)

	switch dryRun {
	case "server", "none", "false": // All of these let Helm's lookup reach the server.
		h.lookupsExpire = true
	case "", "client", "true":
	default:
		e.Warnf("ignoring dryRunOption %q, which is neither client nor server", dryRun)
	}
	switch {
	case path == "":
		return nil, errors.New("chart: give the path of a chart's folder or .tgz file")
	case h.maxHistory < 1:
		return nil, errors.New("maxHistory must be at least 1")
	case h.maxAttempts < 0:
		return nil, errors.New("maxAttempts must be at least 1, or 0 for no limit")
	case h.targetNamespace != "" && len(validation.IsDNS1123Label(h.targetNamespace)) > 0:
		return nil, fmt.Errorf("targetNamespace: %q is not a namespace's name", h.targetNamespace)
	}
	if h.overrides, err = newOverrides(given); err != nil {
		return nil, fmt.Errorf("overrideValues: %w", err)
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		for _, name := range unsetVariables(given[key]) {
			e.Warnf("overrideValues: %s: the variable %s is not set, so it is replaced by nothing", key, name)
		}
	}
	h.chart = &chartSource{path: e.Path(path)}
	chart, err := h.chart.current()
	if err != nil {
		return nil, err
	}
	warnings, err := chart.check(h.overrides)
	if err != nil {
		return nil, fmt.Errorf("chart %s: %w", path, err)
	}
	for _, warning := range warnings {
		e.Warnf("chart %s %s", path, warning)
	}
	return h, nil
}

// Describe implements [operator.Describer].
func (h *handler) Describe() []string {
	var lines []string
	if c, err := h.chart.current(); err == nil { // It has been loaded before.
		lines = append(lines, fmt.Sprintf("chart: %s %s, from %s", c.name, c.version, h.chart.path))
	}
	attempts := "no limit"
	if h.maxAttempts > 0 {
		attempts = fmt.Sprint(h.maxAttempts)
	}
	lines = append(lines, fmt.Sprintf("revisions kept: %d", h.maxHistory), "attempts: "+attempts)
	if h.targetNamespace != "" {
		lines = append(lines, "target namespace: "+h.targetNamespace)
	}
	var s secrets
	s.addOverridden(h.overrides.values, h.overrides.values)
	for _, key := range slices.Sorted(maps.Keys(h.overrides.expanded)) {
		lines = append(lines, fmt.Sprintf("override: %s=%q", key, h.publicOverride(key, &s)))
	}
	return lines
}

// publicOverride returns an override's value, fit to be shown.
func (h *handler) publicOverride(key string, s *secrets) string {
	if h.SuppressOverrideValues {
		return "****" // As operator-sdk has it.
	}
	return s.hide(h.overrides.expanded[key])
}

// Setup implements [operator.Handler].
func (h *handler) Setup(ctx context.Context, c *operator.Controller) (operator.Policy, error) {
	if c.Namespaced && h.targetNamespace != "" {
		return operator.Policy{}, errors.New("targetNamespace is for a cluster-scoped kind: the release of a namespaced resource is in its own namespace")
	}
	h.controller, h.server = c, &serverFacts{client: c.Discovery}
	// A new version of the server ends every watch, so no polling is needed to learn of it.
	reconnected := func() { go h.server.recheck(ctx, h.enqueueAll) }
	err := operator.RegisterMetrics(readyGauge, failedGauge)
	if err != nil {
		return operator.Policy{}, err
	}
	if h.informers, err = newInformers(ctx, c, reconnected); err != nil {
		return operator.Policy{}, err
	}
	return operator.Policy{Finalizers: []string{finalizer, legacyFinalizer}, PeriodAnnotation: periodAnnotation}, nil
}

// Forget implements [operator.Handler].
func (h *handler) Forget(key types.NamespacedName) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.states, key)
	readyGauge.Forget(h.controller.Kind, key)
	failedGauge.Forget(h.controller.Kind, key)
}

func (h *handler) stateOf(cr *unstructured.Unstructured) *state {
	key := types.NamespacedName{Namespace: cr.GetNamespace(), Name: cr.GetName()}
	h.mu.Lock()
	defer h.mu.Unlock()
	if m := h.states[key]; m == nil || m.uid != cr.GetUID() {
		h.states[key] = &state{uid: cr.GetUID(), seen: map[ref]*observation{}}
	}
	return h.states[key]
}

func (h *handler) enqueueAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for key := range h.states {
		h.controller.Enqueue(key, 0)
	}
}
