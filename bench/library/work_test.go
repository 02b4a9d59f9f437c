package main

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestMediansAreByColumn(t *testing.T) {
	if diff := cmp.Diff([]float64{2, 20}, medians([][]float64{{9, 10}, {1, 20}, {2, 90}})); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]float64{2}, medians([][]float64{{3}, {1}})); diff != "" {
		t.Error(diff)
	}
}

func TestAPeerThatLosesUpdatesIsNotTheBest(t *testing.T) {
	report := table{work: counterWork, rounds: 1, medians: map[contender][]float64{
		stock: {10, 7, 5, 0}, upstream: {20, 7, 5, 0}, uncached: {40, 7, 5, 0}, flux: {900, 1, 0, 800}, truceMutate: {1000, 0.04, 0, 0},
	}}.markdown()
	if want := "loses none: 25\n"; !strings.Contains(report, want) {
		t.Errorf("the report lacks %q:\n%s", want, report)
	}
}
