package trucetest_test

import (
	"errors"
	"fmt"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/truce-k8s/truce/trucetest"
)

func oneSecret(t testing.TB, env *trucetest.Env, fixed bool) {
	mgr := env.NewManager()
	must(t, secretOperator(mgr, fixed))
	env.NoDuplicateChildren(&corev1.Secret{})
	env.Create(configMap(env, "a"))
	env.Start(mgr)
	env.Converges(func() error {
		var secrets corev1.SecretList
		if err := env.Client.List(t.Context(), &secrets, client.InNamespace(env.Namespace)); err != nil || len(secrets.Items) > 0 {
			return err
		}
		return errors.New("no Secret")
	})
}

func bothFinalizers(t testing.TB, env *trucetest.Env, fixed bool) {
	cm := configMap(env, "a")
	env.Create(cm)
	env.Rival("adds its own finalizer", func() error {
		return trucetest.Edit(env, cm, func(cm *corev1.ConfigMap) { controllerutil.AddFinalizer(cm, "example.com/backup") })
	})

	mgr := env.NewManager()
	must(t, finalizerOperator(mgr, fixed))
	env.Start(mgr)

	env.Converges(func() error {
		if err := env.Client.Get(t.Context(), client.ObjectKeyFromObject(cm), cm); err != nil || len(cm.Finalizers) == 2 {
			return err
		}
		return fmt.Errorf("finalizers are %q", cm.Finalizers)
	})
}

func statusObserved(t testing.TB, env *trucetest.Env, fixed bool) {
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: configMap(env, "a").ObjectMeta}
	env.Create(budget)
	env.Rival("adds a label", func() error {
		return trucetest.Edit(env, budget, func(b *policyv1.PodDisruptionBudget) { b.Labels = map[string]string{"team": "a"} })
	})
	mgr := env.NewManager()
	must(t, statusOperator(mgr, fixed))
	env.Start(mgr)
	env.Converges(func() error {
		if err := env.Client.Get(t.Context(), client.ObjectKeyFromObject(budget), budget); err != nil || budget.Status.ObservedGeneration == 1 {
			return err
		}
		return errors.New("generation 1 is not observed")
	})
}

func TestExplorerFindsBugs(t *testing.T) {
	for name, test := range map[string]struct {
		scenario func(t testing.TB, env *trucetest.Env, fixed bool)
		report   []string
	}{
		"duplicate children": {oneSecret, []string{"duplicate children: Secret a-", "create secrets: no answer (response lost)"}},
		"lost finalizer":     {bothFinalizers, []string{`finalizers are ["example.com/operator"]`, "adds its own finalizer", "patch configmaps a"}},
		"swallowed conflict": {statusObserved, []string{"generation 1 is not observed", "update poddisruptionbudgets/status a: 409"}},
	} {
		t.Run(name, func(t *testing.T) {
			explore := func(t testing.TB) {
				cluster.Explore(t, trucetest.Exploration{Schedules: 16, Parallel: 16}, func(t testing.TB, env *trucetest.Env) {
					env.Patience = 1500 * time.Millisecond
					test.scenario(t, env, false)
				})
			}
			report := failure(t, explore, test.report...)
			t.Log(report)
			replay := regexp.MustCompile(`replay it with: TRUCETEST_SEED=(\d+) go test`).FindStringSubmatch(report)
			if replay == nil {
				t.Fatal("the report names no seed")
			}

			t.Setenv("TRUCETEST_SEED", replay[1])
			failure(t, explore, append(test.report, "seed "+replay[1]+" fails")...)
		})
		t.Run(name+", fixed", func(t *testing.T) {
			t.Parallel()
			// The same seeds as found the bug.
			cluster.Explore(t, trucetest.Exploration{Schedules: 16, Parallel: 16}, func(t testing.TB, env *trucetest.Env) { test.scenario(t, env, true) })
		})
	}
}

func TestExplorerRunsEverySchedule(t *testing.T) {
	t.Parallel()
	var runs, cleanups atomic.Int32
	cluster.Explore(t, trucetest.Exploration{Schedules: 5, Parallel: 2}, func(t testing.TB, _ *trucetest.Env) {
		runs.Add(1)
		t.Cleanup(func() { cleanups.Add(1) })
	})
	if runs.Load() != 6 || cleanups.Load() != 6 {
		t.Errorf("%d runs and %d cleanups, want 5 and the undisturbed one", runs.Load(), cleanups.Load())
	}
}

func TestExplorerTellsABrokenScenarioFromARace(t *testing.T) {
	t.Parallel()
	for want, scenario := range map[string]func(testing.TB, *trucetest.Env){
		"explore_test.go:":           func(t testing.TB, _ *trucetest.Env) { must(t, errors.New("broken")) },
		"panic: broken":              func(testing.TB, *trucetest.Env) { panic("broken") },
		"rival that idles never ran": func(_ testing.TB, env *trucetest.Env) { env.Rival("idles", func() error { return nil }) },
	} {
		failure(t, func(t testing.TB) { cluster.Explore(t, trucetest.Exploration{}, scenario) }, "fails with no faults at all", want)
	}
}
