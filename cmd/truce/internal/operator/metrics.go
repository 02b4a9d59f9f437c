package operator

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/truce-k8s/truce/cmd/truce/internal/version"
)

var createdAt = NewResourceGauge("resource_created_at_seconds", "When each custom resource was created, in seconds since 1970.")

// NewResourceGauge returns a gauge with a series for each custom resource, named by [ResourceLabels].
func NewResourceGauge(name, help string) *prometheus.GaugeVec {
	return prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"name", "namespace", "group", "version", "kind"})
}

// ResourceLabels returns the values of the labels of a resource's series.
func ResourceLabels(kind schema.GroupVersionKind, key types.NamespacedName) []string {
	return []string{key.Name, key.Namespace, kind.Group, kind.Version, kind.Kind}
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

func recordCreation(cr *unstructured.Unstructured) {
	labels := ResourceLabels(cr.GroupVersionKind(), types.NamespacedName{Namespace: cr.GetNamespace(), Name: cr.GetName()})
	createdAt.WithLabelValues(labels...).Set(float64(cr.GetCreationTimestamp().Unix()))
}

func forgetCreation(kind schema.GroupVersionKind, key types.NamespacedName) {
	createdAt.DeleteLabelValues(ResourceLabels(kind, key)...)
}
