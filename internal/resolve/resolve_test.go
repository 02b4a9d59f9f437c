package resolve_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/truce-k8s/truce/internal/merge"
	"github.com/truce-k8s/truce/internal/object"
	"github.com/truce-k8s/truce/internal/resolve"
	"github.com/truce-k8s/truce/internal/wire"
)

var (
	widgets  = schema.GroupResource{Resource: "widgets"}
	errStale = apierrors.NewConflict(widgets, "w", errors.New(wire.Modified))
	errQuota = apierrors.NewConflict(schema.GroupResource{Resource: "resourcequotas"}, "q", errors.New(wire.Modified))
)

// script is an adapter that gives prepared answers, and logs what it is asked.
type script struct {
	t                  *testing.T
	base, ours, theirs string
	// answers are those of the sends. Once they run out, sends succeed.
	answers   []error
	uncertain bool
	newestErr error
	// own is known only after a wait.
	own resolve.OwnWrites

	log     []string
	version int
}

func (s *script) decode(text string, version int) object.Map {
	data, err := yaml.YAMLToJSON([]byte("{" + text + "}"))
	if err != nil {
		s.t.Fatal(err)
	}
	content, _ := object.Decode(data)
	return object.Fill(content, object.Map{"metadata": object.Map{"uid": "u", "resourceVersion": strconv.Itoa(version)}})
}

func (s *script) Send(_ context.Context, replacement *resolve.Replacement) resolve.Answer {
	line := "send"
	if replacement != nil && replacement.Merged != nil {
		data, _ := json.Marshal(replacement.Merged)
		line += " " + string(data)
	} else if replacement != nil {
		line += " " + string(replacement.Patch)
	}
	s.log = append(s.log, strings.NewReplacer(`,"uid":"u"`, "", `"`, "").Replace(line))
	answer := resolve.Answer{Manager: "us", Uncertain: s.uncertain}
	if len(s.answers) > 0 {
		answer.Err, s.answers = s.answers[0], s.answers[1:]
	}
	return answer
}

func (s *script) Newest(context.Context) (object.Map, error) {
	s.log, s.version = append(s.log, "read"), s.version+1
	return s.decode(s.theirs, 1+s.version), s.newestErr
}

func (s *script) Versions(context.Context, resolve.Search) (resolve.Versions, merge.Rule) {
	if s.base == "" {
		return resolve.Versions{}, merge.NoBase
	}
	return resolve.Versions{Base: s.decode(s.base, 1), Ours: s.decode(s.ours, 1), View: func(stored object.Map) (object.Map, object.Map, error) { return stored, stored, nil }}, ""
}

func (*script) HasStatus(context.Context) (bool, error) { return true, nil }

func (s *script) OwnWrites(_ context.Context, wait bool) resolve.OwnWrites {
	if !wait {
		return resolve.OwnWrites{Forbids: s.own.Forbids}
	}
	s.log = append(s.log, "wait")
	return s.own
}

type noHistory struct{}

func (noHistory) Later() (string, object.Map)                { return "", nil }
func (noHistory) At(context.Context, string) object.Map      { return nil }
func (noHistory) Before(context.Context, string) object.Map  { return nil }
func (noHistory) Writes() ([]resolve.EarlierWrite, []string) { return nil, nil }

func TestDo(t *testing.T) {
	const (
		base, ours, labelled = `spec: {a: 1}`, `spec: {a: 2}`, `spec: {a: 1}, metadata: {labels: {x: z}}`
		merged               = `send {metadata:{labels:{x:z},resourceVersion:2},spec:{a:2}}`
	)
	stale := []error{errStale}
	update := func(change func(*resolve.Write)) resolve.Write {
		w := resolve.Write{Policy: resolve.Policy{Merge: true}, Resource: widgets, Name: "w", Update: true, Lock: "1"}
		change(&w)
		return w
	}
	plain := update(func(*resolve.Write) {})
	patch := func(text string) resolve.Write {
		return resolve.Write{Resource: widgets, Name: "w", Patch: &resolve.Patch{Data: []byte(text), Type: types.MergePatchType, Version: "1", History: noHistory{}}}
	}
	computed := func(from, text string, rerun bool) resolve.Write {
		w := patch(text)
		w.Patch.From, w.Patch.MayRefuse = func() object.Map { return (&script{t: t}).decode(from, 1) }, func(bool) bool { return rerun }
		return w
	}
	const args, lockedArgs = `spec: {args: [a]}`, `send {metadata:{resourceVersion:1},spec:{args:[b]}}`
	parse := (&script{t: t}).decode
	label := &resolve.Unseen{Changes: merge.Diff(parse(base, 1), parse(labelled, 1))}
	reread := func(ahead bool) resolve.Write {
		return update(func(w *resolve.Write) {
			w.Reread = &resolve.Reread{Earlier: []object.Map{parse(ours, 0)}, AheadOfCache: ahead}
		})
	}
	tests := map[string]struct {
		write  resolve.Write
		script script
		rule   merge.Rule
		fails  bool
		log    []string
	}{
		"no conflict costs one request":           {write: plain, log: []string{"send"}},
		"a merge is sent under their version":     {write: plain, script: script{base: base, ours: ours, theirs: labelled, answers: stale}, log: []string{"send", "read", merged}},
		"the table refuses":                       {write: plain, script: script{base: base, ours: ours, theirs: `spec: {a: 3}`, answers: stale}, rule: merge.SpecChanged, log: []string{"send", "read"}},
		"nothing is merged without a base":        {write: plain, script: script{theirs: labelled, answers: stale}, rule: merge.NoBase},
		"nor if the object is gone":               {write: plain, script: script{answers: stale, newestErr: apierrors.NewNotFound(widgets, "w")}, rule: merge.Deleted},
		"nor if the other write may be ours":      {write: plain, script: script{base: base, ours: ours, theirs: labelled, answers: stale, uncertain: true}, rule: merge.UnknownOutcome, log: []string{"send", "read"}},
		"nor past a write that the adapter knows": {write: plain, script: script{base: base, ours: ours, theirs: labelled, answers: stale, own: resolve.OwnWrites{Forbids: merge.OwnWrite}}, rule: merge.OwnWrite},
		"nor if it cannot be encoded":             {write: plain, script: script{base: base, ours: ours, theirs: labelled, answers: []error{errStale, resolve.ErrHidden}}, rule: merge.HiddenField},
		"nor for ever":                            {write: plain, script: script{base: base, ours: ours, theirs: labelled, answers: slices.Repeat(stale, 99)}, rule: merge.Contended},
		"nor if it is only observed":              {write: update(func(w *resolve.Write) { w.ObserveOnly = true }), script: script{base: base, ours: ours, theirs: labelled, answers: stale}, rule: merge.ObserveOnly, log: []string{"send", "read"}},
		"nor by default":                          {write: update(func(w *resolve.Write) { w.Merge = false }), script: script{base: base, ours: ours, theirs: labelled, answers: stale}, rule: merge.ObserveOnly, log: []string{"send", "read"}},
		"a rejected merge is the conflict":        {write: plain, script: script{base: base, ours: ours, theirs: labelled, answers: []error{errStale, apierrors.NewBadRequest("no")}}, rule: merge.Rejected},
		"a removal waits for a sibling's answer": {
			write: plain, log: []string{"send", "read", "wait", `send {metadata:{resourceVersion:2},spec:{a:2}}`},
			script: script{
				base: labelled, ours: `spec: {a: 2}, metadata: {labels: {x: z}}`, theirs: base, answers: stale,
				own: resolve.OwnWrites{PastWrites: []merge.PastWrite{{Before: parse(labelled, 1), After: parse(base, 2)}}},
			},
		},
		"a webhook's 409 is passed on": {write: plain, fails: true, log: []string{"send"}, script: script{answers: []error{apierrors.NewConflict(widgets, "w", errors.New(`admission webhook "a" denied the request`))}}},

		"a later lock is refused unsent":         {write: update(func(w *resolve.Write) { w.Update, w.Unseen = false, label }), rule: merge.Precondition, log: []string{}},
		"a later update is judged by the table":  {write: update(func(w *resolve.Write) { w.Unseen = label }), script: script{base: base, ours: ours}, log: []string{"send"}},
		"old data is refused ahead of the cache": {write: reread(true), script: script{base: base, ours: ours}, rule: merge.StaleData, log: []string{}},
		"and sent otherwise":                     {write: reread(false), script: script{base: base, ours: ours}, log: []string{"send"}},

		"a create that lost a quota's race is sent again": {write: resolve.Write{Resource: widgets, Create: true}, script: script{answers: []error{errQuota, errQuota}}, log: []string{"send", "send", "send"}},
		"but not if it may have been stored":              {write: resolve.Write{Resource: widgets, Create: true}, script: script{answers: []error{errQuota}, uncertain: true}, fails: true, log: []string{"send"}},

		"a patch without a list is sent as it is": {write: patch(`{"spec":{"a":null}}`), script: script{base: base}, log: []string{"send"}},
		"a patch's list is put onto theirs": {
			write: patch(`{"metadata":{"finalizers":["a","b"]}}`), script: script{base: `metadata: {finalizers: [a]}`, theirs: `metadata: {finalizers: [c]}`, answers: stale},
			log: []string{`send {metadata:{finalizers:[a,b],resourceVersion:1}}`, "read", `send {metadata:{finalizers:[c,b],resourceVersion:2}}`},
		},
		"bytes alone guard no other list": {write: patch(`{"spec":{"args":["b"]}}`), log: []string{"send"}},
		"a list that the rival left alone is sent again": {
			write: computed(args, `{"spec":{"args":["b"]}}`, true), script: script{theirs: args, answers: stale},
			log: []string{lockedArgs, "read", `send {metadata:{resourceVersion:2},spec:{args:[b]}}`},
		},
		"one that it changed is a conflict where a rerun follows": {
			write: computed(args, `{"spec":{"args":["b"]}}`, true), script: script{base: args, theirs: `spec: {args: [a, c]}`, answers: stale},
			rule: merge.ListChanged, log: []string{lockedArgs, "read"},
		},
		"and elsewhere goes as it is": {
			write: computed(args, `{"spec":{"args":["b"]}}`, false), script: script{base: args, theirs: `spec: {args: [a, c]}`, answers: stale},
			log: []string{lockedArgs, "read", "send"},
		},
		"as does a list that was blanked in the base to state it": {
			write: computed(`spec: {}`, `{"spec":{"args":["b"]}}`, true), script: script{base: args, theirs: `spec: {args: [a, c]}`, answers: stale},
			log: []string{lockedArgs, "read", "send"},
		},
		"and a patch without a base": {write: computed(args, `{"spec":{"args":["b"]}}`, true), script: script{answers: stale}, log: []string{lockedArgs, "read", "send"}},
		"a null for a parent keeps their items, and nothing else": {
			write:  computed(`metadata: {finalizers: [a]}`, `{"metadata":null}`, true),
			script: script{base: `metadata: {finalizers: [a]}`, theirs: `metadata: {finalizers: [a, c]}`, answers: stale},
			log:    []string{`send {metadata:{resourceVersion:1}}`, "read", `send {metadata:{finalizers:[c],resourceVersion:2,uid:null}}`},
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			s := tt.script
			s.t, s.log = t, []string{}
			outcome := resolve.Do(t.Context(), tt.write, &s)
			var rule merge.Rule
			if outcome.Refusal != nil {
				rule = outcome.Refusal.Rule
			}
			if rule != tt.rule || (outcome.Err != nil) != (tt.fails || tt.rule != "") || rule != "" && !wire.IsStale(outcome.Err) {
				t.Errorf("got %v, refused by %q; want %q", outcome.Err, rule, tt.rule)
			}
			if diff := cmp.Diff(tt.log, s.log); tt.log != nil && diff != "" {
				t.Errorf("requests (-want +got):\n%s", diff)
			}
		})
	}
}
