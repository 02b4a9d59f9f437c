package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// lostUpdates is the name of a column that the chart adds to its labels.
const lostUpdates = "lost updates"

// A work is one job that every contender does. Works of one name run together.
type work struct {
	name, title string
	columns     []string
	contenders  []contender
	// maxRounds, unless 0, bounds the rounds of a slow work.
	maxRounds int
	// prepare returns the function that makes one run, with a figure for each column.
	prepare func(ctx context.Context, s *server) (func(c contender) ([]float64, error), error)
	// ratios, if set, sum the table up.
	ratios func(t table) []ratio
	// charted is the column that the chart shows, counted from 1, or 0.
	charted int
}

// A ratio compares a figure of Truce's with a peer's.
type ratio struct {
	what  string
	value float64
}

// A table holds a work's medians by contender.
type table struct {
	work
	rounds  int
	medians map[contender][]float64
}

// measure gives the work a server of its own, so that no work slows a later one.
func (w work) measure(ctx context.Context, rounds int) (t table, err error) {
	s, err := startServer(ctx)
	if err != nil {
		return table{}, err
	}
	defer func() { err = errors.Join(err, s.stop()) }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	runOnce, err := w.prepare(ctx, s)
	if err != nil {
		return table{}, err
	}
	if w.maxRounds > 0 {
		rounds = min(rounds, w.maxRounds)
	}
	runs := map[contender][][]float64{}
	for round := range rounds {
		fmt.Fprintf(os.Stderr, "%s: round %d of %d\n", w.name, round+1, rounds)
		for i := range w.contenders {
			c := w.contenders[(i+round)%len(w.contenders)]
			figures, err := runOnce(c)
			if err != nil {
				return table{}, fmt.Errorf("%s: %w", c, err)
			}
			runs[c] = append(runs[c], figures)
		}
	}
	t = table{work: w, rounds: rounds, medians: map[contender][]float64{}}
	for c, figures := range runs {
		t.medians[c] = medians(figures)
	}
	return t, nil
}

func medians(runs [][]float64) []float64 {
	result := make([]float64, len(runs[0]))
	for column := range result {
		values := make([]float64, len(runs))
		for i, run := range runs {
			values[i] = run[column]
		}
		slices.Sort(values)
		result[column] = (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	}
	return result
}

// peers returns a column's figures for the contenders that are not Truce and that keep accepts.
func (t table) peers(column int, keep func(figures []float64) bool) []float64 {
	var figures []float64
	for c, row := range t.medians {
		if !c.isTruce() && (keep == nil || keep(row)) {
			figures = append(figures, row[column])
		}
	}
	return figures
}

func (t table) markdown() string {
	var b strings.Builder
	fmt.Fprintf(&b, "### %s\n\n| Median of %d | %s |\n|---|%s\n", t.title, t.rounds, strings.Join(t.columns, " | "), strings.Repeat("--:|", len(t.columns)))
	for _, c := range t.contenders {
		fmt.Fprintf(&b, "| %s |", c)
		for _, figure := range t.medians[c] {
			fmt.Fprintf(&b, " %s |", format(figure))
		}
		b.WriteString("\n")
	}
	if t.ratios != nil {
		b.WriteString("\n")
		for _, r := range t.ratios(t) {
			fmt.Fprintf(&b, "- %s: %s\n", r.what, format(r.value))
		}
	}
	return b.String()
}

// format gives three significant digits, or the whole number.
func format(figure float64) string {
	if figure >= 100 {
		return strconv.FormatFloat(figure, 'f', 0, 64)
	}
	return strconv.FormatFloat(figure, 'g', 3, 64)
}
