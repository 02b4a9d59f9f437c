package ansible

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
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

// controllerAliases maps operator-sdk's name of each controller to ours.
var controllerAliases sync.Map

// The metrics server has no other way to be given a Gatherer, and reads this variable from its own goroutine.
func init() { metrics.Registry = aliasingRegistry{metrics.Registry} }

// aliasController has the controller's series served under operator-sdk's name too, which dashboards and alerts select.
func aliasController(w operator.Watch) {
	controllerAliases.Store(strings.ToLower(w.Kind.Kind+"-"+w.Kind.Version)+"-controller", w.ControllerName())
}

type aliasingRegistry struct{ metrics.RegistererGatherer }

func (r aliasingRegistry) Gather() ([]*dto.MetricFamily, error) {
	families, err := r.RegistererGatherer.Gather()
	for _, family := range families {
		if !strings.HasPrefix(family.GetName(), "controller_runtime_") && !strings.HasPrefix(family.GetName(), "workqueue_") {
			continue
		}
		gathered := family.GetMetric()
		for alias, name := range controllerAliases.Range {
			for _, m := range gathered {
				if copied := relabelled(m, name.(string), alias.(string)); copied != nil {
					family.Metric = append(family.Metric, copied)
				}
			}
		}
	}
	return families, err
}

// relabelled returns m with one value of its labels replaced, or nil if no label has that value.
func relabelled(m *dto.Metric, from, to string) *dto.Metric {
	labels := slices.Clone(m.GetLabel())
	for i, label := range labels {
		if label.GetValue() == from {
			labels[i] = &dto.LabelPair{Name: label.Name, Value: &to}
		}
	}
	if slices.Equal(labels, m.GetLabel()) {
		return nil
	}
	return &dto.Metric{Label: labels, Counter: m.GetCounter(), Gauge: m.GetGauge(), Histogram: m.GetHistogram()}
}
