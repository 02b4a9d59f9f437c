package client

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/internal/report"
	"github.com/truce-k8s/truce/internal/views"
)

var (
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
	readForRace          readReason = "race"
	readForConfirm       readReason = "confirm"
)

func countRead(kind schema.GroupKind, reason readReason) {
	report.FallbackReads.WithLabelValues(kind.String(), string(reason)).Inc()
}

var registerMetrics = sync.OnceValue(func() error { return report.Register(overlayCollector{}) })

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
