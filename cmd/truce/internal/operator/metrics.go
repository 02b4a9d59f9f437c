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

var createdAt = prometheus.NewGaugeVec(prometheus.GaugeOpts{
	Name: "resource_created_at_seconds",
	Help: "When each custom resource was created, in seconds since 1970.",
}, []string{"name", "namespace", "group", "version", "kind"})

func registerMetrics(runtime Runtime) error {
	release, commit := version.Get()
	info := prometheus.NewGauge(prometheus.GaugeOpts{
		Name:        runtime.Name + "_operator_build_info",
		Help:        "Always 1. The labels identify the operator's build.",
		ConstLabels: prometheus.Labels{"version": release, "commit": commit},
	})
	info.Set(1)
	for _, collector := range []prometheus.Collector{info, createdAt} {
		// Watches of one runtime share both.
		if err := metrics.Registry.Register(collector); err != nil && !errors.As(err, &prometheus.AlreadyRegisteredError{}) {
			return err
		}
	}
	return nil
}

func recordCreation(cr *unstructured.Unstructured) {
	kind := cr.GroupVersionKind()
	createdAt.WithLabelValues(cr.GetName(), cr.GetNamespace(), kind.Group, kind.Version, kind.Kind).Set(float64(cr.GetCreationTimestamp().Unix()))
}

func forgetCreation(kind schema.GroupVersionKind, key types.NamespacedName) {
	createdAt.DeleteLabelValues(key.Name, key.Namespace, kind.Group, kind.Version, kind.Kind)
}
