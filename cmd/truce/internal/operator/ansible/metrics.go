package ansible

import (
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

var (
	results = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "ansible_operator_reconcile_result",
		Help: "How many runs have succeeded and failed.",
	}, []string{"GVK", "result"})
	durations = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "ansible_operator_reconciles",
		Help:    "How long runs took, in seconds.",
		Buckets: []float64{1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600},
	}, []string{"GVK"})

	registerRunMetrics = sync.OnceValue(func() error {
		return errors.Join(metrics.Registry.Register(results), metrics.Registry.Register(durations))
	})
)

func countRun(kind schema.GroupVersionKind, out outcome, took time.Duration) {
	if !out.interrupted {
		durations.WithLabelValues(kind.String()).Observe(took.Seconds())
		countResult(kind, out)
	}
}

func countResult(kind schema.GroupVersionKind, out outcome) {
	result := "succeeded"
	if out.failure != "" {
		result = "failed"
	}
	results.WithLabelValues(kind.String(), result).Inc()
}
