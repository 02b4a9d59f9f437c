package proxy_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
)

func TestADeletionGoesToWhoeverMadeIt(t *testing.T) {
	const release = `{"metadata": {"finalizers": null}}`
	for name, c := range map[string]struct {
		play func(*rig)
		want string
	}{
		"another's, which the program lets finish": {func(r *rig) {
			r.patch(finalizers("mine"))
			must(r.t, r.Client.Delete(r.t.Context(), r.blank()))
			r.read(r.program)
			must(r.t, r.program.Delete(r.t.Context(), r.blank())) // It changes nothing.
			r.patch(release)
		}, "another client false"},
		"another's, seen only in the answer to a write": {func(r *rig) {
			r.patch(finalizers("mine"))
			must(r.t, r.Client.Delete(r.t.Context(), r.blank()))
			r.patch(release)
		}, "another client false"},
		"another's, seen in a watch": {func(r *rig) {
			w := r.openWatch()
			must(r.t, r.Client.Delete(r.t.Context(), r.blank()))
			<-w.ResultChan()
		}, "another client false"},
		"the program's": {func(r *rig) { must(r.t, r.program.Delete(r.t.Context(), r.blank())) }, "operator true"},
		"the program's, with a finalizer": {func(r *rig) {
			r.edit(finalizers("backup"))
			r.openWatch()
			must(r.t, r.program.Delete(r.t.Context(), r.blank()))
		}, "operator true"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.widget()
			c.play(r)
			var got []string
			for _, step := range r.proxy.History(proxy.Key{Resource: schema.GroupResource{Group: "test.example", Resource: "widgets"}, Namespace: r.Namespace, Name: "w"}) {
				if step.Deletion || strings.Contains(fmt.Sprint(step.Changes), "deletionTimestamp") {
					got = append(got, fmt.Sprint(step.Writer, " ", step.Own))
				}
			}
			if len(got) != 1 || got[0] != c.want {
				t.Errorf("the deletions are %q, want %q", got, c.want)
			}
		})
	}
}
