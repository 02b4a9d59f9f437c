package record

import (
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/internal/safe"
	"github.com/truce-k8s/truce/internal/wire"
)

// No label holds an object's name, so the number of series is bounded.
type metrics struct {
	registry                    *prometheus.Registry
	requests, conflicts, losses *prometheus.CounterVec
	holds                       *prometheus.HistogramVec
}

func newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	in := promauto.With(registry)
	return &metrics{
		registry: registry,
		requests: in.NewCounterVec(prometheus.CounterOpts{
			Name: "truce_proxy_requests_total", Help: "Requests, by the status code that the program was given.",
		}, []string{"verb", "code"}),
		conflicts: in.NewCounterVec(prometheus.CounterOpts{
			Name: "truce_proxy_conflicts_total", Help: "Conflicts, those that were merged included.",
		}, []string{"resource", "outcome", "rule"}),
		losses: in.NewCounterVec(prometheus.CounterOpts{
			Name: "truce_proxy_lost_updates_total", Help: "Patches that met another writer's items in a list that they replace.",
		}, []string{"resource", "outcome"}),
		holds: in.NewHistogramVec(prometheus.HistogramOpts{
			Name: "truce_proxy_hold_seconds", Help: "How long the responses to writes waited for the program's watches.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 7),
		}, []string{"outcome"}),
	}
}

func (m *metrics) request(verb wire.Verb, code int) {
	m.requests.WithLabelValues(string(verb), strconv.Itoa(code)).Inc()
}

func (m *metrics) write(w proxy.Write) {
	m.holds.WithLabelValues(string(w.Hold)).Observe(w.Held.Seconds())
}

func (m *metrics) conflict(c proxy.Conflict) {
	m.conflicts.WithLabelValues(safe.Text(c.Key.Resource.String()), string(c.Outcome), string(c.Rule)).Inc()
}

func (m *metrics) loss(l proxy.Loss) {
	m.losses.WithLabelValues(safe.Text(l.Key.Resource.String()), string(l.Outcome)).Inc()
}

// Metrics serves the counts in Prometheus' format.
func (r *Recorder) Metrics() http.Handler {
	return promhttp.HandlerFor(r.metrics.registry, promhttp.HandlerOpts{})
}
