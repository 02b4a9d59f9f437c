package ansible

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
)

const (
	maxRoleMetrics = 1000
	maxMetricBody  = 16 << 10
)

var metricName = regexp.MustCompile(`^[a-zA-Z_:][a-zA-Z0-9_:]*$`)

// roleMetrics takes what the module osdk_metric posts.
type roleMetrics struct {
	url    string
	server *http.Server

	mu     sync.Mutex
	byName map[string]roleMetric
}

type roleMetric struct {
	sort string
	prometheus.Collector
}

type metricPost struct {
	Name, Description                  string
	Counter, Gauge, Histogram, Summary *metricChange
}

// In a metricChange, the module sends null for what a task leaves out.
type metricChange struct {
	Increment, Decrement bool
	SetToCurrentTime     bool `json:"set_to_current_time"`
	Add, Subtract        float64
	Set, Observe         *float64
}

func serveRoleMetrics(port int) (*roleMetrics, error) {
	listener, err := proxy.Listen(port)
	if err != nil {
		return nil, err
	}
	m := &roleMetrics{url: "http://" + listener.Addr().String() + "/metrics", byName: map[string]roleMetric{}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /metrics", m.post)
	m.server = &http.Server{Handler: mux, ReadTimeout: 30 * time.Second}
	go m.server.Serve(listener) //nolint:errcheck // It ends with close.
	return m, nil
}

func (m *roleMetrics) close() {
	_ = m.server.Close() // Nobody is left to tell.
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, metric := range m.byName {
		metrics.Registry.Unregister(metric.Collector)
	}
}

func (m *roleMetrics) post(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Origin") != "" {
		http.Error(w, "web pages may not post metrics", http.StatusForbidden)
		return
	}
	var post metricPost
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxMetricBody)).Decode(&post)
	if err == nil {
		err = m.apply(post)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
}

func (m *roleMetrics) apply(post metricPost) error {
	var sort string
	var change *metricChange
	for name, given := range map[string]*metricChange{"counter": post.Counter, "gauge": post.Gauge, "histogram": post.Histogram, "summary": post.Summary} {
		if given != nil && change != nil {
			return errors.New("give only one of counter, gauge, histogram and summary")
		} else if given != nil {
			sort, change = name, given
		}
	}
	switch {
	case change == nil:
		return errors.New("give one of counter, gauge, histogram and summary")
	case !metricName.MatchString(post.Name):
		return fmt.Errorf("%q is not a metric's name: use letters, digits and underscores", post.Name)
	case sort == "counter" && change.Add < 0:
		return errors.New("a counter cannot go down")
	}
	metric, err := m.find(sort, post.Name, post.Description)
	if err != nil {
		return err
	}
	switch metric := metric.(type) {
	case prometheus.Gauge:
		if change.Set != nil {
			metric.Set(*change.Set)
		}
		if change.SetToCurrentTime {
			metric.SetToCurrentTime()
		}
		metric.Add(change.Add + one(change.Increment) - change.Subtract - one(change.Decrement))
	case prometheus.Counter:
		metric.Add(change.Add + one(change.Increment))
	case prometheus.Observer:
		if change.Observe != nil {
			metric.Observe(*change.Observe)
		}
	}
	return nil
}

func one(asked bool) float64 {
	if asked {
		return 1
	}
	return 0
}

// find makes the metric at its first use.
func (m *roleMetrics) find(sort, name, help string) (prometheus.Collector, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	known, ok := m.byName[name]
	switch {
	case ok && known.sort != sort:
		return nil, fmt.Errorf("%s is a %s, not a %s", name, known.sort, sort)
	case ok:
		return known.Collector, nil
	case len(m.byName) >= maxRoleMetrics:
		return nil, fmt.Errorf("there are %d metrics already", maxRoleMetrics)
	}
	var metric prometheus.Collector
	switch sort {
	case "counter":
		metric = prometheus.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	case "gauge":
		metric = prometheus.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	case "histogram":
		metric = prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help})
	default:
		metric = prometheus.NewSummary(prometheus.SummaryOpts{Name: name, Help: help})
	}
	if metrics.Registry.Register(metric) != nil {
		return nil, fmt.Errorf("the name %s is taken by a metric of the operator's", name)
	}
	// A clash with a histogram's _count or _sum shows only now, and would fail every scrape.
	if _, err := metrics.Registry.Gather(); err != nil {
		metrics.Registry.Unregister(metric)
		return nil, err
	}
	m.byName[name] = roleMetric{sort, metric}
	return metric, nil
}
