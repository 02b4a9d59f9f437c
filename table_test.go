package truce_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/truce-k8s/truce/trucetest"
)

// TestMergeTable runs each cell on the server, with both sorts of finalizer-like list.
func TestMergeTable(t *testing.T) {
	const (
		merges = ""
		spec   = "spec-changed"
		status = "status-changed"
		labels = "writes-labels"
		remove = "removes-finalizer-or-owner"
	)
	eachSubject(t, func(t *testing.T, o *operator, s subject) {
		columns := [...]edit{setLabel("theirs"), setFinalizer("theirs", true), setOwner("theirs", true), setCondition("Theirs"), setInt(s.status[1], 7), setInt(s.spec[1], 7)}
		rows := []struct {
			ours  edit
			rules [len(columns)]string
		}{
			{setInt(s.spec[0], 5), [...]string{merges, merges, merges, merges, merges, spec}},
			{setFinalizer("ours", true), [...]string{merges, merges, merges, merges, merges, spec}},
			{setOwner("ours", true), [...]string{merges, merges, merges, merges, merges, spec}},
			{setCondition("Ours"), [...]string{merges, merges, merges, merges, status, spec}},
			{setInt(s.status[0], 5), [...]string{merges, merges, merges, status, status, spec}},
			{setLabel("ours"), [...]string{labels, labels, labels, labels, labels, spec}},
			{setFinalizer("old", false), [...]string{remove, remove, remove, remove, remove, spec}},
			{setOwner("old", false), [...]string{remove, remove, remove, remove, remove, spec}},
		}
		for r, row := range rows {
			for c, theirs := range columns {
				t.Run(row.ours.path+" meets "+theirs.path, func(t *testing.T) {
					testCell(o.in(t), s, fmt.Sprintf("cell-%d-%d", r, c), row.ours, theirs, row.rules[c])
				})
			}
		}
	}, merging)
}

func testCell(o *operator, s subject, name string, ours, theirs edit, rule string) {
	t, ctx := o.t, o.t.Context()
	obj := s.valid(o, name)
	s.edit(t, obj, setFinalizer("old", true))
	s.edit(t, obj, setOwner("old", true))
	must(t, o.c.Create(ctx, obj))
	obj = s.empty(t)
	must(t, o.c.Get(ctx, o.key(name), obj))

	stored, rival := s.content(t, obj), trucetest.Edit[*untyped]
	if theirs.status {
		rival = trucetest.EditStatus[*untyped]
	}
	must(t, rival(o.Env, stored, theirs.apply))
	s.edit(t, obj, ours)
	sent := s.content(t, obj)
	update := func() error {
		if ours.status {
			return o.c.Status().Update(ctx, obj)
		}
		return o.c.Update(ctx, obj)
	}
	o.ResetRequests()
	err := update()

	must(t, o.Client.Get(ctx, o.key(name), stored))
	equal(t, "their change is stored", theirs.holds(stored), true)
	equal(t, "our change is stored", ours.holds(stored), rule == "")
	o.wantRequests(reads, 1)
	if rule == "" {
		must(t, err)
		o.wantRequests(writes, 2)
		equal(t, "the caller's version", obj.GetResourceVersion(), stored.GetResourceVersion())
		equal(t, "the caller holds both changes", ours.holds(s.content(t, obj)) && theirs.holds(s.content(t, obj)), true)
		return
	}
	conflict := refused(t, err, rule)
	if !slices.Contains(conflict.Ours, ours.path) || !slices.Contains(conflict.Theirs, theirs.path) {
		t.Errorf("%v does not name %s and %s", err, ours.path, theirs.path)
	}
	equal(t, "the other writers", conflict.Managers, []string{"rival"})
	equal(t, "the caller's object", s.content(t, obj), sent)

	// The watch is still held, and yet the retry begins from their version.
	o.ResetRequests()
	must(t, o.c.Get(ctx, o.key(name), obj))
	s.edit(t, obj, ours)
	must(t, update())
	o.wantRequests(traffic, 1)
	equal(t, "the retry stored both", ours.holds(s.content(t, obj)) && theirs.holds(s.content(t, obj)), true)
}
