package main

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// BenchmarkCounterLimit runs the counter by Mutate, in turns with the most that the server allows.
//
// Each goroutine waits for its increment to be stored, so one write holds at most one increment
// of each. Locked writes of one object go one after another. So no client can be faster than
// a stock one that only sends those writes, with the sums already worked out.
func BenchmarkCounterLimit(b *testing.B) {
	s := testServer(b)
	var byMutate, limit []float64
	for b.Loop() {
		figures, err := onOneWidget(b.Context(), s, truceMutate, count)
		must(b, err)
		byMutate = append(byMutate, figures[0])
		figures, err = onOneWidget(b.Context(), s, stockPlain, storeSums)
		must(b, err)
		limit = append(limit, figures[0])
	}
	for unit, rates := range map[string][]float64{"mutate-commits/s": byMutate, "limit-commits/s": limit} {
		slices.Sort(rates)
		b.ReportMetric(rates[len(rates)/2], unit)
	}
}

func storeSums(ctx context.Context, p *process, key client.ObjectKey) ([]float64, int64, error) {
	w := &widget{}
	if err := p.client.Get(ctx, key, w); err != nil {
		return nil, 0, err
	}
	began := time.Now()
	for range incrementsEach {
		patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"status":{"count":%d}}`, w.ResourceVersion, w.Status.Count+goroutines)
		if err := p.client.Status().Patch(ctx, w, client.RawPatch(types.MergePatchType, patch)); err != nil {
			return nil, 0, err
		}
	}
	const commits = goroutines * incrementsEach
	return []float64{commits / time.Since(began).Seconds()}, commits, nil
}
