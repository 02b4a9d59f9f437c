// Package report tells an operator's author what Truce has found: in the log, with the
// line of the call and the cure, and in metrics. It knows no client.
package report

import (
	"context"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/safe"
)

const (
	// maxSites bounds the call sites that are remembered as reported.
	maxSites = 4096
	// maxLines bounds the lines for one sort and call site, as a map's keys can differ for every object.
	maxLines    = 64
	shownFields = 10
)

// A Finding is one occurrence of a [Sort].
type Finding struct {
	Sort
	// Kind is a kind and its group, such as Deployment.apps.
	Kind   string
	Object types.NamespacedName
	// Fields and Writers are named if they are known. Rule is that of a refusal, or "".
	Fields  []object.Path
	Writers []string
	Rule    string
	// Selector is that of a cache which the finding is about, or "".
	Selector string
	// At is the [CallSite] of a finding that is added after its call has returned.
	At string
}

// Log counts every finding, and logs those that are news: the first of a sort at a call
// site, and each later one that is about a field which no earlier line there was.
//
// A call site is remembered until 4,096 others have reported since.
type Log struct {
	mu    sync.Mutex
	sites *lru.Cache // site to *logged
}

type site struct {
	sort      Sort
	kind, pos string
}

type logged struct {
	lines  int
	fields sets.Set[string]
}

// NewLog returns a log that has reported nothing.
func NewLog() *Log { return &Log{sites: lru.New(maxSites)} }

// Add reports f. Unless f.At is set, it must run on the goroutine of the call that f is about.
func (l *Log) Add(ctx context.Context, f Finding) {
	findings.WithLabelValues(f.Kind, f.Name).Inc()
	if f.At == "" {
		f.At = CallSite()
	}
	at := site{f.Sort, f.Kind, f.At}
	if !l.isNews(at, f.Fields) {
		return
	}
	var fields, writers []string
	for _, path := range f.Fields[:min(len(f.Fields), shownFields)] {
		fields = append(fields, path.String())
	}
	for _, name := range f.Writers {
		writers = append(writers, safe.Text(name))
	}
	logger := log.FromContext(ctx).WithValues("report", f.Name, "at", at.pos, "kind", f.Kind,
		"object", safe.Text(strings.TrimPrefix(f.Object.String(), "/")), "fields", fields, "otherWriters", writers)
	if f.Rule != "" {
		logger = logger.WithValues("rule", f.Rule)
	}
	if f.Selector != "" {
		logger = logger.WithValues("selector", safe.Text(f.Selector))
	}
	logger.Info("Truce: "+f.Message, "cure", f.Cure)
}

func (l *Log) isNews(at site, paths []object.Path) bool {
	fields := make([]string, len(paths))
	for i, path := range paths {
		if len(path) > 2 && object.ListAt(path[:2]) == object.Owners {
			path = path[:2] // An owner is named by its UID, which is new for every object.
		}
		fields[i] = path.String()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	value, _ := l.sites.Get(at)
	earlier, _ := value.(*logged)
	if earlier == nil {
		earlier = &logged{fields: sets.Set[string]{}}
		l.sites.Add(at, earlier)
	} else if earlier.lines == maxLines || !slices.ContainsFunc(fields, func(field string) bool { return !earlier.fields.Has(field) }) {
		return false
	}
	earlier.lines++
	earlier.fields.Insert(fields...)
	return true
}
