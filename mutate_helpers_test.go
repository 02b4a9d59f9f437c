package truce_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/trucetest"
)

func TestTwoControllersFinalizersBothSurvive(t *testing.T) {
	t.Parallel()
	first := start(t)
	second := startOn(t, first.Fork(), nil)
	a := first.frozenWidget()
	second.freeze("widgets", a)
	b := second.get("w")
	must(t, truce.AddFinalizer(t.Context(), first.c, a, "example.com/a"))
	must(t, truce.AddFinalizer(t.Context(), second.c, b, "example.com/b"))
	equal(t, "the finalizers", first.stored("w").Finalizers, []string{"example.com/a", "example.com/b"})

	must(t, first.Client.Delete(t.Context(), first.widget("w")))
	must(t, truce.RemoveFinalizer(t.Context(), first.c, a, "example.com/a"))
	equal(t, "the finalizers", first.stored("w").Finalizers, []string{"example.com/b"})
	for range 2 {
		must(t, truce.RemoveFinalizer(t.Context(), second.c, b, "example.com/b"))
	}
	second.wantGone("w", &widget{})
}

func TestSetCondition(t *testing.T) {
	t.Parallel()
	o := start(t)
	w := o.frozenWidget()
	stale := w.DeepCopy()
	set := func(w *widget, c metav1.Condition) metav1.Condition {
		t.Helper()
		must(t, truce.SetCondition(t.Context(), o.c, w, c))
		return *meta.FindStatusCondition(o.stored("w").Status.Conditions, c.Type)
	}
	o.rivalAs("rival", w, func(w *widget) { color("blue")(w); addCondition("Theirs")(w) })

	want := condition("Ready", "False")
	got := set(w, want)
	want.ObservedGeneration = 1
	equal(t, "a verdict on the generation that was read", got, want)
	equal(t, "the next verdict of the same caller", set(w, condition("Synced", "True")).ObservedGeneration, 1)

	w = o.get("w")
	want.Message, want.ObservedGeneration = "still", 2
	equal(t, "the same status keeps its time", set(w, metav1.Condition{Type: "Ready", Status: "False", Reason: "Tested", Message: "still"}), want)
	equal(t, "an older verdict does not replace it", set(stale, condition("Ready", "True")), want)
	got = set(w, metav1.Condition{Type: "Ready", Status: "True", Reason: "Tested"})
	equal(t, "a new status moves the time, and clears the message", got.LastTransitionTime.After(want.LastTransitionTime.Time) && got.Message == "", true)

	o.ResetRequests()
	set(w, metav1.Condition{Type: "Ready", Status: "True", Reason: "Tested"})
	o.wantRequests(writes, 0)
	for range 2 {
		must(t, truce.RemoveCondition(t.Context(), o.c, w, "Ready"))
	}
	equal(t, "the conditions", conditionTypes(o.stored("w")), []string{"Synced", "Theirs"})
	o.wantRequests(writes, 1)
}

func TestSetConditionOnOtherShapes(t *testing.T) {
	t.Parallel()
	o := start(t)
	d, settings := subjects()[2].valid(o, "d").(*appsv1.Deployment), &corev1.ConfigMap{ObjectMeta: o.meta("c")}
	o.Create(d, settings)
	for range 2 {
		must(t, truce.SetCondition(t.Context(), o.c, d, condition("Checked", "True")))
	}
	equal(t, "the conditions", d.Status.Conditions, []appsv1.DeploymentCondition{{Type: "Checked", Status: "True", Reason: "Tested", LastTransitionTime: metav1.Unix(1, 0)}})
	o.wantRequests(writes, 1)

	for want, err := range map[string]error{
		"has no status.conditions":  truce.SetCondition(t.Context(), o.c, settings, condition("Ready", "True")),
		"needs a type and a status": truce.SetCondition(t.Context(), o.c, d, metav1.Condition{Type: "Ready"}),
		"an object with a name":     truce.SetCondition(t.Context(), o.c, &widget{}, condition("Ready", "True")),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestCreateOrMutate(t *testing.T) {
	t.Parallel()
	o := start(t)
	o.freeze("widgets", &widget{})
	grow := always(func(w *widget) { w.Spec.Size++ })
	results := make([]controllerutil.OperationResult, 8)
	must(t, errors.Join(together(len(results), func(i int) (err error) {
		results[i], err = truce.CreateOrMutate(t.Context(), o.c, o.widget("w"), grow)
		return err
	})...))
	slices.Sort(results)
	equal(t, "the results", fmt.Sprint(results[:2]), "[created updated]")
	equal(t, "the size", o.stored("w").Spec.Size, 8)

	run := func(name string, change func(*widget) error) (string, error) {
		result, err := truce.CreateOrMutate(t.Context(), o.c, o.widget(name), change)
		return string(result), err
	}
	result, err := run("w", always(color("red")))
	equal(t, "no change", fmt.Sprint(result, err), "unchanged<nil>")

	o.Before(trucetest.Match{Verbs: trucetest.Create}, func() error { return o.Client.Create(t.Context(), o.widget("raced")) })
	result, err = run("raced", grow)
	equal(t, "a lost race", fmt.Sprint(result, err, o.stored("raced").Spec.Size), "updated<nil> 1")

	result, err = run("counted", always(increment))
	equal(t, "status", fmt.Sprint(result, err, o.stored("counted").Status.Count), "created<nil> 1")

	missing := apierrors.NewNotFound(schema.GroupResource{Resource: "secrets"}, "s")
	o.ResetRequests()
	_, err = run("w", func(*widget) error { return missing })
	equal(t, "the function's own not found", errors.Is(err, missing), true)
	o.wantRequests(writes, 0)

	o.DropResponse(writes)
	_, err = run("lost", grow)
	equal(t, "a lost answer", errors.Is(err, truce.ErrUnknownOutcome), true)
}
