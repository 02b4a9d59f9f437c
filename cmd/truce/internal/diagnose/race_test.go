package diagnose

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
	"github.com/truce-k8s/truce/cmd/truce/internal/history"
	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
)

var conflictTime = time.Date(2026, 3, 4, 10, 15, 0, 500e6, time.UTC)

// pastOf reads writes such as "-1m op status": when, relative to the conflict, by
// whom, and to which section. A dash is a writer that left no trace.
func pastOf(t *testing.T, end history.End, writes ...string) *past {
	p := &past{Log: history.Log{End: end}, kind: "Widget"}
	before := object.Map{}
	for _, write := range writes {
		words := strings.Fields(write)
		offset, err := time.ParseDuration(words[0])
		if err != nil {
			t.Fatal(err)
		}
		after := object.Fill(object.Map{words[2]: object.Map{"x": write + t.Name()[:len(p.Steps)]}}, before)
		if words[2] == "labels" {
			after = object.Fill(object.Map{"metadata": object.Map{"labels": object.Map{"x": write}}}, before)
		}
		step := history.Step{Event: history.Changed, Before: before, After: after, Changes: merge.Diff(before, after)}
		if words[1] == "scaler" {
			step.Manager = words[1] // the server gives a write of scale no time
		} else if words[1] != "-" {
			step.Manager, step.Time = words[1], conflictTime.Add(offset).Truncate(time.Second)
		}
		p.Steps, before = append(p.Steps, step), after
	}
	return p
}

func TestWhatHistoryDecides(t *testing.T) {
	widget := logscan.Controller{Name: "widget", Kind: "Widget"}
	for _, c := range []struct {
		name    string
		manager string
		others  []logscan.Controller
		writes  []string
		want    []Cause // the cause, then any candidates
	}{
		{"a slow reconcile misses a label from minutes before", "op", nil, []string{"-4m ci labels", "0s op status"}, []Cause{OtherFields}},
		{"an old edit gives way to a write next to the retry", "op", nil, []string{"-1m ci spec", "0s ci labels", "0s op status"}, []Cause{OtherFields}},
		{"a later edit is no candidate", "op", nil, []string{"0s op status", "0s op status", "3s ci spec"}, []Cause{OwnCache}},
		{"the next writer is taken for the program", "", nil, []string{"0s ci spec", "0s op status"}, []Cause{Overtaken}},
		{"a write long after is no retry", "op", nil, []string{"0s ci spec", "1m op status"}, []Cause{OtherWriter}},
		{"two rivals in one second disagree", "op", nil, []string{"0s ci spec", "0s ci labels", "0s op status"}, []Cause{Undecided, Overtaken, OtherFields}},
		{"an edit and two own writes in one second fit two stories", "op", nil, []string{"0s ci spec", "0s op status", "0s op status"}, []Cause{Undecided, Overtaken, OwnCache}},
		{"a writer without a trace may be anyone", "op", nil, []string{"0s - labels", "0s op status"}, []Cause{Undecided, OwnCache, Sibling, OtherWriter}},
		{"a write without a time leaves one cause", "op", nil, []string{"0s scaler spec"}, []Cause{OtherWriter}},
		{"two controllers of one kind cannot be told apart", "op", []logscan.Controller{{Name: "audit", Kind: "Widget"}}, []string{"0s op status", "0s op status"}, []Cause{Undecided, OwnCache, Sibling}},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := suspect{bucket: &bucket{}, neighbours: neighbours{self: widget, all: c.others}, manager: c.manager}
			f := s.race(pastOf(t, history.Beginning, c.writes...), logscan.Stamp{Time: conflictTime})
			got, certainty := []Cause{f.Cause}, Likely
			if f.Cause == Undecided {
				got, certainty = append(got, f.Candidates...), ""
			}
			if !cmp.Equal(got, c.want) || f.Certainty != certainty {
				t.Errorf("got %v (%s), want %v: %v", got, f.Certainty, c.want, f.Evidence)
			}
		})
	}
}

func TestAConflictBeyondHistorySaysWhy(t *testing.T) {
	for end, want := range map[history.End]string{history.Compacted: "compacts", history.Limit: "more than 100 times", history.Unsupported: "keeps no earlier"} {
		p := pastOf(t, end, "1m op status")
		p.Current = &unstructured.Unstructured{}
		p.Current.SetManagedFields([]metav1.ManagedFieldsEntry{
			{Manager: "near", Time: &metav1.Time{Time: conflictTime}},
			{Manager: "far", Time: &metav1.Time{Time: conflictTime.Add(-time.Hour)}},
		})
		f := suspect{bucket: &bucket{}}.race(p, logscan.Stamp{Time: conflictTime})
		if f.Cause != Undecided || len(f.Evidence) != 2 || !strings.Contains(f.Evidence[0], want) || !strings.Contains(f.Evidence[1], "near") {
			t.Errorf("%s: got %+v", end, f)
		}
	}
}

func TestNoWinnerIsNamedWhereHistoryLeavesItOpen(t *testing.T) {
	for name, writes := range map[string][]string{
		"two rivals with one cause": {"0s ci labels", "0s cd labels", "0s op status"},
		"a write without a time":    {"0s scaler spec"},
	} {
		f := suspect{bucket: &bucket{}, manager: "op"}.race(pastOf(t, history.Beginning, writes...), logscan.Stamp{Time: conflictTime})
		if f.Winner != nil {
			t.Errorf("%s: got %+v", name, f.Winner)
		}
	}
}
