package helm

import (
	"context"
	"errors"
	"fmt"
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
)

// Options are the settings of all Helm watches.
type Options struct {
	// SuppressOverrideValues keeps the values of overrides out of Events.
	SuppressOverrideValues bool
}

// Runtime returns the runtime of the watches that name a chart.
func Runtime(options Options) operator.Runtime {
	return operator.Runtime{
		Name:            "helm",
		Marks:           []string{"chart"},
		ReconcilePeriod: time.Minute,
		MetricsAddress:  ":8080",
		ProbeAddress:    ":8081",
		Load:            func(e *operator.Entry) (operator.Handler, error) { return load(e, options) },
	}
}

// handler runs one watch.
type handler struct {
	Options
	chart           *chartSource
	overrides       overrides
	lookupsExpire   bool
	maxHistory      int
	targetNamespace string

	controller *operator.Controller
	server     *serverFacts
	mirrors    *mirrors

	mu       sync.Mutex
	memories map[types.NamespacedName]*memory
}

func load(e *operator.Entry, options Options) (*handler, error) {
	h := &handler{Options: options, maxHistory: 10, memories: map[types.NamespacedName]*memory{}}
	var (
		path, dryRun string
		given        map[string]string
		err          error
	)
	operator.Key(e, "chart", &path)
	operator.Key(e, "overrideValues", &given)
	operator.Key(e, "dryRunOption", &dryRun)
	operator.Key(e, "maxHistory", &h.maxHistory)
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
	case h.targetNamespace != "" && len(validation.IsDNS1123Label(h.targetNamespace)) > 0:
		return nil, fmt.Errorf("targetNamespace: %q is not a namespace's name", h.targetNamespace)
	}
	if h.overrides, err = newOverrides(given); err != nil {
		return nil, fmt.Errorf("overrideValues: %w", err)
	}
	h.chart = &chartSource{path: e.Path(path)}
	chart, err := h.chart.current()
	if err != nil {
		return nil, err
	}
	warning, err := chart.rehearse(h.overrides)
	if err != nil {
		return nil, fmt.Errorf("chart %s: %w", path, err)
	}
	if warning != nil {
		e.Warnf("chart %s does not render with its default values: %v", path, warning)
	}
	return h, nil
}

// Setup implements [operator.Handler].
func (h *handler) Setup(ctx context.Context, c *operator.Controller) (operator.Policy, error) {
	if c.Namespaced && h.targetNamespace != "" {
		return operator.Policy{}, errors.New("targetNamespace is for a cluster-scoped kind: the release of a namespaced resource is in its own namespace")
	}
	h.controller, h.server = c, &serverFacts{client: c.Discovery}
	// A new version of the server ends every watch, so no polling is needed to learn of it.
	reconnected := func() { go h.server.recheck(ctx, h.enqueueAll) }
	var err error
	if h.mirrors, err = newMirrors(ctx, c, reconnected); err != nil {
		return operator.Policy{}, err
	}
	return operator.Policy{Finalizers: []string{finalizer, legacyFinalizer}, PeriodAnnotation: periodAnnotation}, nil
}

// Forget implements [operator.Handler].
func (h *handler) Forget(key types.NamespacedName) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.memories, key)
}

func (h *handler) memoryOf(cr *unstructured.Unstructured) *memory {
	key := types.NamespacedName{Namespace: cr.GetNamespace(), Name: cr.GetName()}
	h.mu.Lock()
	defer h.mu.Unlock()
	if m := h.memories[key]; m == nil || m.uid != cr.GetUID() {
		h.memories[key] = &memory{uid: cr.GetUID(), seen: map[ref]*sighting{}}
	}
	return h.memories[key]
}

func (h *handler) enqueueAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for key := range h.memories {
		h.controller.Enqueue(key, 0)
	}
}
