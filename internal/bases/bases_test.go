package bases_test

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/truce-k8s/truce/internal/bases"
	"github.com/truce-k8s/truce/internal/wire"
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
	s := bases.NewStore(0, 0)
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
	s := bases.NewStore(4*mebibyte, 2*mebibyte)
	s.Keep(nil, named("answer"), version(1, 100))
	for n := 2; n < 100; n++ {
		s.Replaced(named("busy"), bases.Copy{Object: version(n, mebibyte/2)})
	}
	got := []int{len(s.Find(nil, named("answer"), "1")), len(s.Find(nil, named("busy"), "2")), len(s.Find(nil, named("busy"), "99"))}
	if diff := cmp.Diff([]int{1, 0, 1}, got); diff != "" {
		t.Errorf("copies (-want +got):\n%s", diff)
	}
}

func TestAForgottenOwnWriteIsOwnedUpTo(t *testing.T) {
	own, began := bases.NewOwnWrites(0), time.Now()
	key := func(name string) wire.Key { return wire.Key{Name: name} }
	record := func(name, version string) {
		own.Record(key(name), bases.OwnWrite{Version: version, Manager: "us", Ended: began.Add(time.Second)})
	}
	for _, version := range []string{"12", "9", "9", "5"} {
		record("a", version)
	}
	record("lost", "")
	all := func(bases.OwnWrite) bool { return true }
	var since []string
	for _, w := range own.Since(key("a"), "5") {
		since = append(since, w.Version)
	}
	got := [][]string{since, own.MayLack(key("a"), "5", began, all), own.MayLack(key("lost"), "5", began, all)}
	for n := range 10_000 {
		record("busy", strconv.Itoa(100+n))
	}
	got = append(got, own.MayLack(key("a"), "5", began, all), own.MayLack(key("a"), "99999", began, all), own.MayLack(key("a"), "5", began.Add(time.Hour), all))
	if diff := cmp.Diff([][]string{{"9", "12"}, nil, {"us"}, {"us"}, nil, nil}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestTurnsGoInOrderAndPassOneThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var turns bases.Turns[string]
		hanging, began := turns.Take(t.Context(), "a"), time.Now()
		turns.Take(t.Context(), "other")()
		var waited [3]time.Duration
		var all sync.WaitGroup
		for i := range waited {
			all.Go(func() {
				defer turns.Take(t.Context(), "a")()
				waited[i] = time.Since(began)
				time.Sleep(time.Second)
			})
			synctest.Wait()
		}
		all.Wait()
		hanging()
		if diff := cmp.Diff([3]time.Duration{2 * time.Second, 3 * time.Second, 4 * time.Second}, waited); diff != "" {
			t.Errorf("waits (-want +got):\n%s", diff)
		}
	})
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
				before, s := heap(), bases.NewStore(4*mebibyte, 2*mebibyte)
				r := s.Begin()
				for n := range objects {
					id, read, written := named(fmt.Sprint(n)), version(2*n, 100<<10), version(2*n+1, 100<<10)
					readAndReplace(s, r, id, read)
					s.Keep(r, id, written)
				}
				b.ReportMetric(heap()-before, "MiB")
				runtime.KeepAlive(r)
			}
		})
	}
}
