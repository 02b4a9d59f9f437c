package truce_test

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce"
)

func TestAnInvalidOptionNamesItself(t *testing.T) {
	t.Parallel()
	d := &appsv1.Deployment{}
	tests := map[string][]truce.Option{
		"option 2 is the zero Option":                          {truce.ObserveOnly(), {}},
		"option StrictFor: no kind is given":                   {truce.StrictFor()},
		"option StrictFor: the object is nil":                  {truce.StrictFor((*appsv1.Deployment)(nil))},
		"option StrictFor: no kind is registered for the type": {truce.StrictFor(&widget{})},
		"option Independent: no path is given for Deployment":  {truce.Independent(d)},
		`option Independent: path "": a field name is empty`:   {truce.Independent(d, "")},
		"a ] is missing":                                               {truce.Independent(d, "metadata.labels[a")},
		"there is no field spec.replica":                               {truce.Independent(d, "spec.replica")},
		"spec.template.spec.containers is a list":                      {truce.Independent(d, "spec.template.spec.containers[a].image")},
		"under metadata, name one label":                               {truce.Independent(d, "metadata.uid")},
		"put a map key in brackets":                                    {truce.Independent(d, "metadata.annotations.example.com/a")},
		"option Independent: Deployment is never merged, by StrictFor": {truce.Independent(d, "spec.replicas"), truce.StrictForAll()},
	}
	for want, options := range tests {
		// The options fail before the config, which is missing, is looked at.
		_, err := truce.NewManager((*rest.Config)(nil), manager.Options{}, options...)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestMetrics(t *testing.T) {
	const kind = "Widget.test.truce.example"
	o := start(t, merging)
	w := o.frozenWidget()
	counters := func() []float64 {
		return []float64{
			metric(t, "truce_merges_total", kind), metric(t, "truce_refusals_total", kind, "spec-changed"),
			metric(t, "truce_fallback_reads_total", kind, "conflict"), metric(t, "truce_fallback_reads_total", kind, "unknown-effect"),
		}
	}
	want := counters()
	stale := w.DeepCopy()
	o.rival(w, label("a", "b"))
	must(t, o.update(w, color("blue")))
	refused(t, o.update(stale, increment), "spec-changed")
	must(t, o.c.Create(t.Context(), o.widget("gone")))
	equal(t, "objects in the overlay", metric(t, "truce_overlay_objects", kind), 2)
	must(t, o.c.Delete(t.Context(), o.widget("gone")))
	o.wantGone("gone", &widget{})
	equal(t, "marks in the overlay", metric(t, "truce_overlay_marks", kind), 1)
	for i, more := range []float64{1, 1, 2, 1} {
		want[i] += more
	}
	equal(t, "the counters", counters(), want)

	o.Events("widgets").Release()
	o.Eventually(func() error { return is(metric(t, "truce_overlay_objects")+metric(t, "truce_overlay_marks"), 0) })
}
