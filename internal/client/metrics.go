package client

import (
	"errors"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/truce-k8s/truce/internal/views"
)

// Label values come from fixed sets and from the kinds in use, never from an
// object's name or content.
var (
	mergesTotal = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "truce_merges_total",
		Help: "Updates that met a conflict and were stored by a merge.",
	}, []string{"kind"})
	refusalsTotal = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "truce_refusals_total",
		Help: "Writes that met a conflict and were not merged, and failed confirmations, by the rule that refused them.",
	}, []string{"kind", "rule"})
	fallbackReadsTotal = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "truce_fallback_reads_total",
		Help: "Reads that Truce sent to the API server on its own account.",
	}, []string{"kind", "reason"})
	applyFightsTotal = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "truce_apply_fights_total",
		Help: "Times that Apply and another manager were found to keep reverting a field. The log names both.",
	}, []string{"kind"})
	reportsTotal = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "truce_reports_total",
		Help: "Findings, such as a lost update. The log has the first of each sort for each call site.",
	}, []string{"kind", "report"})
	skippedWritesTotal = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "truce_skipped_writes_total",
		Help: "Writes that were not sent, as they were known to change nothing.",
	}, []string{"kind"})
	echoesDroppedTotal = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "truce_echoes_dropped_total",
		Help: "Events that an echo filter dropped, as they showed only its controller's own write.",
	}, []string{"kind"})
	requeuesTotal = prometheus.NewCounter(prometheus.CounterOpts{
		Name: "truce_requeues_total",
		Help: "Reconciles that were requeued for a conflict, with no error.",
	})
	lapsedWritesTotal = prometheus.NewCounter(prometheus.CounterOpts{
		Name: "truce_lapsed_lease_writes_total",
		Help: "Writes that were not sent, as the leader election Lease had lapsed.",
	})
	overlayObjects = prometheus.NewDesc("truce_overlay_objects",
		"Objects held beside the cache until it has caught up with them.", []string{"kind"}, nil)
	overlayMarks = prometheus.NewDesc("truce_overlay_marks",
		"Notes of deletions and of writes of unknown effect, held until the cache has passed them.", []string{"kind"}, nil)
)

// readReason says why a fallback read was sent.
type readReason string

const (
	readForUnknownEffect readReason = "unknown-effect"
	readForConflict      readReason = "conflict"
	readForBase          readReason = "base"
	readForMutate        readReason = "mutate"
	readForApply         readReason = "apply"
	readForElection      readReason = "election"
	readForConfirm       readReason = "confirm"
)

func countRead(kind schema.GroupKind, reason readReason) {
	fallbackReadsTotal.WithLabelValues(kind.String(), string(reason)).Inc()
}

var registerMetrics = sync.OnceValue(func() error {
	var errs []error
	for _, collector := range []prometheus.Collector{
		mergesTotal, refusalsTotal, fallbackReadsTotal, applyFightsTotal, reportsTotal, skippedWritesTotal, echoesDroppedTotal, requeuesTotal,
		lapsedWritesTotal, overlayCollector{},
	} {
		errs = append(errs, metrics.Registry.Register(collector))
	}
	return errors.Join(errs...)
})

// overlayCollector measures at each scrape, which keeps counting off the path of writes.
type overlayCollector struct{}

func (overlayCollector) Describe(descs chan<- *prometheus.Desc) {
	descs <- overlayObjects
	descs <- overlayMarks
}

func (overlayCollector) Collect(out chan<- prometheus.Metric) {
	for kind, size := range views.Sizes() {
		out <- prometheus.MustNewConstMetric(overlayObjects, prometheus.GaugeValue, float64(size.Objects), kind.String())
		out <- prometheus.MustNewConstMetric(overlayMarks, prometheus.GaugeValue, float64(size.Marks), kind.String())
	}
}
