package trucetest_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce/trucetest"
)

// startGrowing runs an operator that adds a label at each
// reconcile, and so wakes itself, until there are limit.
func startGrowing(t testing.TB, env *trucetest.Env, limit int) {
	mgr := env.NewManager()
	must(t, ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).
		Complete(reconcile.AsReconciler(mgr.GetClient(), objectFunc[*corev1.ConfigMap](func(ctx context.Context, cm *corev1.ConfigMap) error {
			if len(cm.Labels) >= limit {
				return nil
			}
			metav1.SetMetaDataLabel(&cm.ObjectMeta, fmt.Sprint("step-", len(cm.Labels)), "")
			return mgr.GetClient().Update(ctx, cm)
		}))))
	env.Start(mgr)
	env.Events("configmaps").WaitForWatch()
	env.Create(configMap(env, "a"))
}

func hasSteps(t testing.TB, env *trucetest.Env, want int) func() error {
	return func() error {
		cm := configMap(env, "a")
		if err := env.Client.Get(t.Context(), client.ObjectKeyFromObject(cm), cm); err != nil || len(cm.Labels) == want {
			return err
		}
		return fmt.Errorf("%d steps", len(cm.Labels))
	}
}

func TestAssertionsPassOnAnOperatorThatFinishes(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	// Longer than QuietPeriod: an event on its way is not quiet.
	env.Events("configmaps").Lag(env.QuietPeriod + 100*time.Millisecond)
	startGrowing(t, env, 2)
	env.GoesQuiet()
	if n := env.Count(trucetest.Match{Verbs: trucetest.Update}); n != 2 {
		t.Errorf("quiet after %d updates, want 2", n)
	}
	env.Converges(hasSteps(t, env, 2))
	env.AtMost(2, trucetest.Match{Verbs: trucetest.Writes})
	if errs := env.Errors(); errs != nil {
		t.Errorf("logged %v", errs)
	}
}

func TestQuietWaitsForARelist(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	paused := env.PauseRequest(trucetest.Match{Verbs: trucetest.Update})
	startGrowing(t, env, 2)
	paused.Wait()
	env.Events("configmaps").Hold()
	paused.Open()
	env.GoesQuiet()
	must(t, hasSteps(t, env, 1)())
	env.Events("configmaps").Expire()
	env.GoesQuiet()
	must(t, hasSteps(t, env, 2)())
}

func TestErrorsHasFailedReconciles(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	env.FailRequest(trucetest.Match{Verbs: trucetest.Update}, http.StatusServiceUnavailable)
	startGrowing(t, env, 1)
	env.Eventually(hasSteps(t, env, 1))
	if errs := env.Errors(); len(errs) != 1 || !apierrors.IsServiceUnavailable(errs[0]) {
		t.Errorf("logged %v, want the 503", errs)
	}
}

func TestAssertionsFail(t *testing.T) {
	t.Parallel()
	hotLoop := func(t testing.TB, env *trucetest.Env) {
		env.Events("configmaps").Lag(20 * time.Millisecond)
		startGrowing(t, env, 1<<30)
		env.Eventually(func() error {
			if env.Count(trucetest.Match{Verbs: trucetest.Update}) == 0 {
				return errors.New("no update")
			}
			return nil
		})
		env.Timeout = time.Second
	}
	for name, test := range map[string]struct {
		run  func(testing.TB, *trucetest.Env)
		want []string
	}{
		"Eventually, with the last error": {func(_ testing.TB, env *trucetest.Env) {
			env.Timeout = time.Millisecond
			env.Eventually(func() error { return errors.New("not yet") })
		}, []string{"not yet"}},
		"GoesQuiet, on a hot loop": {func(t testing.TB, env *trucetest.Env) {
			hotLoop(t, env)
			env.GoesQuiet()
		}, []string{"did not go quiet", "update configmaps a: 200"}},
		"Converges, on a hot loop in the right state": {func(t testing.TB, env *trucetest.Env) {
			hotLoop(t, env)
			env.Converges(func() error { return nil })
		}, []string{"still making requests"}},
		"Converges, on a state that was only passed through": {func(t testing.TB, env *trucetest.Env) {
			env.Patience = time.Second
			env.Events("configmaps").Lag(200 * time.Millisecond)
			startGrowing(t, env, 2)
			env.Converges(hasSteps(t, env, 1))
		}, []string{"has done nothing for 1s: 2 steps"}},
		"AtMost, on one too many": {func(t testing.TB, env *trucetest.Env) {
			startGrowing(t, env, 2)
			env.Eventually(hasSteps(t, env, 2))
			env.AtMost(1, trucetest.Match{Verbs: trucetest.Writes})
		}, []string{"2 requests, want at most 1"}},
		"NoDuplicateChildren, on a duplicate that was removed": {func(t testing.TB, env *trucetest.Env) {
			env.NoDuplicateChildren(&corev1.Secret{})
			first, second := child(nil), child(nil)
			env.Create(first, second)
			must(t, env.Client.Delete(t.Context(), second))
			env.GoesQuiet()
		}, []string{"duplicate children"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			failure(t, func(t testing.TB) { test.run(t, cluster.Env(t)) }, test.want...)
		})
	}
}

func child(labels map[string]string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{GenerateName: "child-", Labels: labels}}
}

func TestChildrenThatAreNotDuplicates(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	env.NoDuplicateChildren(&corev1.Secret{})
	replaced, leaving, owned := child(nil), child(nil), child(nil)
	leaving.Finalizers = []string{"example.com/slow"}
	owned.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "a", UID: "a", Controller: ptr.To(true)}}
	for _, old := range []*corev1.Secret{replaced, leaving} {
		env.Create(old)
		must(t, env.Client.Delete(t.Context(), old))
	}
	env.Create(child(nil), child(map[string]string{"role": "other"}), owned)
}
