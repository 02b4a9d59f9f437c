package bases

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/truce-k8s/truce/internal/merge"
)

const payload = 10_000

func version(name string, n int) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: fmt.Sprint(n)}, Data: map[string]string{"a": strings.Repeat("x", payload)}}
}

// source is a cache of objects by name.
type source struct {
	objects   cache.ThreadSafeStore
	transform cache.TransformFunc
}

func newSource() *source { return &source{objects: cache.NewThreadSafeStore(nil, nil)} }

func (s *source) Lookup(key types.NamespacedName) metav1.Object {
	item, _ := s.objects.Get(key.Name)
	object, _ := item.(metav1.Object)
	return object
}
func (s *source) Transform() cache.TransformFunc { return s.transform }
func (s *source) Running() bool                  { return true }

func TestTheShelfKeepsTheLatestWithinItsLimit(t *testing.T) {
	shelf := NewShelf(5 * payload)
	for n := range 100 {
		shelf.Keep(NewCopy(version("a", n), nil, version("a", n)))
	}
	for n, want := range map[int]int{99: 1, 96: 1, 94: 0} {
		if got := len(shelf.Find(version("a", n))); got != want {
			t.Errorf("version %d has %d copies, want %d", n, got, want)
		}
	}
	if got := shelf.Latest(version("a", 0)).GetResourceVersion(); got != "99" {
		t.Errorf("the latest is %s, want 99", got)
	}
	if shelf.Find(&corev1.Secret{ObjectMeta: version("a", 99).ObjectMeta}) != nil {
		t.Error("a ConfigMap was found for a Secret")
	}
}

func TestACopyCostsNothingWhileTheCacheHoldsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shelf, cached := NewShelf(5*payload), newSource()
		var names []string
		for i := range 100 {
			names = append(names, fmt.Sprint(i))
			cached.objects.Add(names[i], version(names[i], 1))
		}
		shelf.KeepAll(cached.objects.List(), cached)
		kept := func() (n int) {
			for _, name := range names {
				n += len(shelf.Find(version(name, 1)))
			}
			return n
		}
		time.Sleep(10 * time.Minute)
		if kept() != 100 {
			t.Errorf("%d are kept, want all", kept())
		}
		for _, name := range names[:50] {
			cached.objects.Update(name, version(name, 2))
		}
		time.Sleep(2 * reviewEvery)
		if kept() != 54 {
			t.Errorf("%d are kept, want the 50 in the cache and the 4 that fit", kept())
		}
		time.Sleep(time.Hour)
		if kept() != 4 {
			t.Errorf("%d are kept after an hour without reads, want the 4", kept())
		}
	})
}

func TestADeskIsBoundedAndLetsGo(t *testing.T) {
	var desk Desk
	kept := 0
	for desk.Keep(NewCopy(version("a", kept), nil, version("a", 0))) {
		kept++
	}
	if kept < deskBytes/payload/2 || kept > deskBytes/payload || len(desk.Find(version("a", 0))) != 1 {
		t.Errorf("the desk took %d copies of %d bytes, and must keep the first", kept, payload)
	}
	desk.Close()
	if desk.Find(version("a", 0)) != nil || desk.KeepAll(nil, newSource()) {
		t.Error("a closed desk holds or takes something")
	}
}

func TestChooseFollowsTheCallersOwnRead(t *testing.T) {
	transforming := newSource()
	transforming.transform = func(obj any) (any, error) { return obj, nil }
	ours, other := version("a", 1), version("a", 1)
	whole, transformed := NewCopy(version("a", 1), nil, ours), NewCopy(version("a", 1), transforming, ours)
	for name, tt := range map[string]struct {
		found   []Copy
		ours    Object
		want    Copy
		certain bool
	}{
		"its last read":                    {[]Copy{transformed, whole}, ours, transformed, true},
		"else a whole copy":                {[]Copy{transformed, whole}, other, whole, true},
		"else a transformed one, unsurely": {[]Copy{transformed}, other, transformed, false},
	} {
		if got, certain := Choose(tt.found, tt.ours); got.Object != tt.want.Object || certain != tt.certain {
			t.Errorf("%s: got copy %d, certain: %t", name, got.order, certain)
		}
	}
}

func TestTheLedgerGivesOnlyLaterWritesOfTheSameObject(t *testing.T) {
	ledger := NewLedger(1 << 10)
	for n := 1; n <= 100; n++ {
		ledger.Record("a", fmt.Sprint(n), merge.Trace{uint64(n)})
	}
	ledger.Record("b", "101", merge.Trace{0})
	if got := fmt.Sprint(ledger.Since("a", "98")); got != "[[100] [99]]" {
		t.Errorf("got %s", got)
	}
	if got := len(ledger.Since("a", "1")); got > 10 {
		t.Errorf("%d traces are kept in 1 KiB", got)
	}
}
