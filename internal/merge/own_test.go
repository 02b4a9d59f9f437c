package merge_test

import (
	"testing"

	"github.com/truce-k8s/truce/internal/merge"
)

func TestAChangeUnderOurManagerIsMergedOnlyIfThisProcessMadeIt(t *testing.T) {
	const (
		owner  = `managedFields: [{manager: us, fieldsV1: {"f:metadata": {"f:finalizers": {}, "f:labels": {}}, "f:status": {}}}]`
		base   = `{metadata: {finalizers: [a], ` + owner + `}, status: {count: 1}}`
		raised = `{metadata: {finalizers: [a], ` + owner + `}, status: {count: 2}}`
		zeroed = `{metadata: {finalizers: [a], ` + owner + `}, status: {count: 0}}`
		unset  = `{metadata: {finalizers: [a], ` + owner + `}}`
		freed  = `{metadata: {` + owner + `}, status: {count: 1}}`
	)
	for name, tt := range map[string]struct {
		theirs, before, after, patch string
		merged                       bool
	}{
		"an update that made it":                 {theirs: raised, before: base, after: raised, merged: true},
		"an update that only carried it":         {theirs: raised, before: raised, after: raised},
		"an update that left another value":      {theirs: raised, before: base, after: zeroed},
		"an update that removed it":              {theirs: freed, before: base, after: freed, merged: true},
		"an update that never had it":            {theirs: freed, before: freed, after: freed},
		"a zero that the Go type leaves out":     {theirs: unset, after: zeroed, patch: `{"status":{"count":0}}`, merged: true},
		"a merge patch of the field":             {theirs: raised, after: raised, patch: `{"status":{"count":2}}`, merged: true},
		"a merge patch of another field":         {theirs: raised, after: raised, patch: `{"status":{"phase":null}}`},
		"a merge patch of an empty status":       {theirs: raised, after: raised, patch: `{"status":{}}`},
		"a merge patch that removed the parent":  {theirs: unset, after: unset, patch: `{"status":null}`, merged: true},
		"a merge patch that kept a removed item": {theirs: freed, after: base, patch: `{"metadata":{"finalizers":["a"]}}`},
		"a strategic patch that removed an item": {theirs: freed, after: freed, patch: `{"metadata":{"$deleteFromPrimitiveList/finalizers":["a"]}}`, merged: true},
		"a JSON patch that removed an item":      {theirs: freed, after: freed, patch: `[{"op":"remove","path":"/metadata/finalizers/0"}]`, merged: true},
		"a JSON patch that only tested it":       {theirs: raised, after: raised, patch: `[{"op":"test","path":"/status/count","value":2}]`},
		"a patch that is not known":              {theirs: raised, after: raised},
	} {
		t.Run(name, func(t *testing.T) {
			own := merge.PastWrite{After: decoded(t, tt.after), Patch: []byte(tt.patch)}
			if tt.before != "" {
				own.Before = decoded(t, tt.before)
			}
			write := merge.Write{Base: decoded(t, base), Ours: decoded(t, base), Manager: "us", Own: []merge.PastWrite{own}}
			write.Ours["spec"] = "new"
			theirs := decoded(t, tt.theirs)
			_, refusal := merge.Merge(write, theirs, theirs)
			if tt.merged != (refusal == nil) || refusal != nil && refusal.Rule != merge.OwnManager && refusal.Rule != merge.UnknownRemover {
				t.Errorf("got %v, want a merge: %t", refusal, tt.merged)
			}
		})
	}
}
