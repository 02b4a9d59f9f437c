package bases_test

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/bases"
)

const mebibyte = 1 << 20

func named(name string) bases.ID { return bases.ID{Key: types.NamespacedName{Name: name}} }

func version(n, size int) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{ResourceVersion: strconv.Itoa(n)}, Data: map[string]string{strconv.Itoa(n): strings.Repeat("x", size)}}
}

// readAndReplace has r read a version, which the cache then lets go of.
func readAndReplace(s *bases.Store, r *bases.Reconcile, id bases.ID, obj *corev1.ConfigMap) {
	r.Note(bases.Held{ID: id, Version: obj.ResourceVersion})
	s.Replaced(id, bases.Copy{Object: obj})
}

func TestAReconcileKeepsWhatItReadAndNoMore(t *testing.T) {
	s := bases.NewStore(0)
	r := s.Begin()
	for n := 1; n <= 100; n++ {
		readAndReplace(s, r, named("polled"), version(n, mebibyte))
	}
	s.Replaced(named("unread"), bases.Copy{Object: version(101, 1)})
	for n := range 100 {
		readAndReplace(s, r, named(fmt.Sprint(n)), version(200+n, mebibyte))
	}
	kept := func(name string, n int) bool { return len(s.Find(r, named(name), strconv.Itoa(n))) > 0 }
	got := []bool{kept("polled", 1), kept("polled", 50), kept("polled", 100), kept("unread", 101), kept("0", 200), kept("40", 240)}
	r.End()
	if diff := cmp.Diff([]bool{true, false, true, false, true, false, false}, append(got, kept("polled", 1))); diff != "" {
		t.Errorf("kept (-want +got):\n%s", diff)
	}
}

func TestABusyCacheDoesNotPushOutAnAnswer(t *testing.T) {
	s := bases.NewStore(6 * mebibyte)
	s.Keep(nil, named("answer"), version(1, 100))
	for n := 2; n < 100; n++ {
		s.Replaced(named("busy"), bases.Copy{Object: version(n, mebibyte/2)})
	}
	got := []int{len(s.Find(nil, named("answer"), "1")), len(s.Find(nil, named("busy"), "2")), len(s.Find(nil, named("busy"), "99"))}
	if diff := cmp.Diff([]int{1, 0, 1}, got); diff != "" {
		t.Errorf("copies (-want +got):\n%s", diff)
	}
}

func TestAnOldOwnWriteIsKeptOnlyForAReconcileThatMayAsk(t *testing.T) {
	s := bases.NewStore(0)
	own := bases.NewOwnWrites(s)
	s.Begin().Note(bases.Held{ID: named("read"), Version: "1"})
	for _, name := range []string{"read", "unread"} {
		own.Record(named(name), bases.OwnWrite{Before: version(1, 1), After: version(2, 1)})
	}
	for n := range 10 {
		own.Record(named("busy"), bases.OwnWrite{Before: version(n, mebibyte/2), After: version(n+1, mebibyte/2)})
	}
	all := func(string) bool { return true }
	if read, unread := own.Fingerprints(named("read"), all), own.Fingerprints(named("unread"), all); len(read) != 1 || len(read[0]) != 2 || len(unread) != 0 {
		t.Errorf("got %v and %v", read, unread)
	}
}

// BenchmarkHeld reports the memory that one reconcile's reads and writes of 100 KiB leave held.
func BenchmarkHeld(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / mebibyte
	}
	for _, objects := range []int{500, 5000} {
		b.Run(fmt.Sprint(objects), func(b *testing.B) {
			for b.Loop() {
				before, s := heap(), bases.NewStore(6*mebibyte)
				r, own := s.Begin(), bases.NewOwnWrites(s)
				for n := range objects {
					id, read, written := named(fmt.Sprint(n)), version(2*n, 100<<10), version(2*n+1, 100<<10)
					readAndReplace(s, r, id, read)
					s.Keep(r, id, written)
					own.Record(id, bases.OwnWrite{Before: read, After: written})
				}
				b.ReportMetric(heap()-before, "MiB")
				runtime.KeepAlive(own)
			}
		})
	}
}
