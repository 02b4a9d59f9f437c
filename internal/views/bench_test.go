package views

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/overlay"
)

func sizes(b *testing.B, usual int, run func(b *testing.B, n int)) {
	for _, n := range []int{usual, 10 * usual} {
		b.Run(fmt.Sprint("objects=", n), func(b *testing.B) { run(b, n) })
	}
}

func (r *rig) awaitStore() {
	r.mu.Lock()
	version := r.version()
	r.mu.Unlock()
	for r.view.progress.watermark() != version {
		time.Sleep(time.Millisecond)
	}
}

func BenchmarkGetAfterDeleteAllOf(b *testing.B) {
	sizes(b, 500, func(b *testing.B, n int) {
		fetched := 0
		r := newRig(b, setup{transform: func(obj any) (any, error) { fetched++; return obj, nil }})
		for i := range n {
			r.commit(strconv.Itoa(i), "value")
		}
		r.awaitStore()
		fetched = 0
		for b.Loop() {
			r.send(http.MethodDelete, "", func() runtime.Object { return &metav1.Status{} })
			r.wantRead("0", "value")
		}
		b.ReportMetric(float64(fetched)/float64(b.N), "fetched/op")
	})
}

// One op writes n objects of 100 KiB.
func BenchmarkStalledWatch(b *testing.B) {
	sizes(b, 200, func(b *testing.B, n int) {
		r, value := newRig(b, setup{}), strings.Repeat("x", 100<<10)
		r.change(func() { r.held = true })
		for b.Loop() {
			for i := range n {
				r.write(strconv.Itoa(i), value)
			}
		}
		time.Sleep(2 * evictEvery)
		held := 0
		for i := range n {
			if obj := r.view.Lookup(overlay.Key{Namespace: namespace, Name: strconv.Itoa(i)}); obj != nil {
				held += object.HeapSize(obj)
			}
		}
		b.ReportMetric(float64(held)/(1<<20), "MiB-held")
	})
}

// One op takes n events through an informer.
func BenchmarkInferredWatermark(b *testing.B) {
	sizes(b, 1000, func(b *testing.B, n int) {
		r := newRig(b, setup{off: inferring})
		for b.Loop() {
			for i := range n {
				r.commit(strconv.Itoa(i), "value")
			}
			r.awaitStore()
		}
	})
}
