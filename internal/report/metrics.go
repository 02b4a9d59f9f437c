package report

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// Label values come from fixed sets and from the kinds in use, never from an
// object's name or content.
var (
	Merges         = counters("truce_merges_total", "Updates that met a conflict and were stored by a merge.", "kind")
	Refusals       = counters("truce_refusals_total", "Writes that ended in a conflict, and failed confirmations, by the rule that refused them.", "kind", "rule")
	Absorbed       = counters("truce_absorbed_conflicts_total", "Conflicts that a guarded patch met, and that its caller never saw.", "kind")
	FallbackReads  = counters("truce_fallback_reads_total", "Reads that Truce sent to the API server on its own account.", "kind", "reason")
	ApplyFights    = counters("truce_apply_fights_total", "Times that Apply and another manager were found to keep reverting a field. The log names both.", "kind")
	CorrectedReads = counters("truce_corrected_reads_total", "Cached reads whose result was newer than the informer's own.", "kind")
	SkippedWrites  = counters("truce_skipped_writes_total", "Writes that were not sent, as they were known to change nothing.", "kind")
	EchoesDropped  = counters("truce_echoes_dropped_total", "Requests that an echo filter dropped, as their event showed only that request's own write.", "kind")
	Requeues       = counters("truce_requeues_total", "Reconciles that were requeued for a lost race, with no error.").WithLabelValues()
	LapsedWrites   = counters("truce_lapsed_lease_writes_total", "Writes that were not sent, as the leader election Lease had lapsed.").WithLabelValues()

	findings = counters("truce_reports_total", "Findings, such as a lost update. The log has the first for each call site and field.", "kind", "report")
)

var collectors []prometheus.Collector

func counters(name, help string, labels ...string) *prometheus.CounterVec {
	vector := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	collectors = append(collectors, vector)
	return vector
}

// Register adds the metrics, and further ones, to those that a manager serves. Call it once.
func Register(further ...prometheus.Collector) error {
	var errs []error
	for _, collector := range append(further, collectors...) {
		errs = append(errs, metrics.Registry.Register(collector))
	}
	return errors.Join(errs...)
}
