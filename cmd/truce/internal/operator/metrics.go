package operator

import (
	"errors"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/truce-k8s/truce/cmd/truce/internal/version"
)

var createdAt = NewResourceGauge("resource_created_at_seconds", "When each custom resource was created, in seconds since 1970.")

// A ResourceGauge has a series for each custom resource, from its first reconcile until it is
// forgotten. It keeps only the numbers: a GaugeVec would take nearly a kilobyte for each.
type ResourceGauge struct {
	desc *prometheus.Desc

	mu     sync.Mutex
	values map[series]float64
}

type series struct {
	kind schema.GroupVersionKind
	key  types.NamespacedName
}

// NewResourceGauge returns a gauge for [RegisterMetrics].
func NewResourceGauge(name, help string) *ResourceGauge {
	return &ResourceGauge{desc: prometheus.NewDesc(name, help, []string{"name", "namespace", "group", "version", "kind"}, nil), values: map[series]float64{}}
}

// Set sets cr's series.
func (g *ResourceGauge) Set(cr *unstructured.Unstructured, value float64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.values[series{cr.GroupVersionKind(), client.ObjectKeyFromObject(cr)}] = value
}

// Forget removes a resource's series.
func (g *ResourceGauge) Forget(kind schema.GroupVersionKind, key types.NamespacedName) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.values, series{kind, key})
}

// Describe implements [prometheus.Collector].
func (g *ResourceGauge) Describe(out chan<- *prometheus.Desc) { out <- g.desc }

// Collect implements [prometheus.Collector].
func (g *ResourceGauge) Collect(out chan<- prometheus.Metric) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for s, value := range g.values {
		out <- prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, value, s.key.Name, s.key.Namespace, s.kind.Group, s.kind.Version, s.kind.Kind)
	}
}

func registerMetrics(runtime Runtime) error {
	release, commit := version.Get()
	info := prometheus.NewGauge(prometheus.GaugeOpts{
		Name:        runtime.Name + "_operator_build_info",
		Help:        "Always 1. The labels identify the operator's build.",
		ConstLabels: prometheus.Labels{"version": release, "commit": commit},
	})
	info.Set(1)
	return RegisterMetrics(info, createdAt)
}

// RegisterMetrics has collectors served. Watches share them, so it may be repeated.
func RegisterMetrics(collectors ...prometheus.Collector) error {
	for _, collector := range collectors {
		if err := metrics.Registry.Register(collector); err != nil && !errors.As(err, &prometheus.AlreadyRegisteredError{}) {
			return err
		}
	}
	return nil
}
