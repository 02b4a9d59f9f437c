package trucetest_test

import (
	"errors"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/trucetest"
)

var creates = trucetest.Match{Verbs: trucetest.Create, Resource: "configmaps"}

func stored(t testing.TB, env *trucetest.Env, name string) bool {
	t.Helper()
	err := env.Client.Get(t.Context(), client.ObjectKey{Namespace: env.Namespace, Name: name}, &corev1.ConfigMap{})
	must(t, client.IgnoreNotFound(err))
	return err == nil
}

func TestFailures(t *testing.T) {
	reset := func(err error) bool { return errors.Is(err, syscall.ECONNRESET) }
	for name, test := range map[string]struct {
		inject   func(*trucetest.Env)
		err      func(error) bool
		commits  bool
		requests []string
	}{
		"a 503 does not commit": {
			inject:   func(env *trucetest.Env) { env.FailRequest(creates, http.StatusServiceUnavailable) },
			err:      apierrors.IsServiceUnavailable,
			requests: []string{"create configmaps: 503 (injected)"},
		},
		"a lost request does not commit": {
			inject:   func(env *trucetest.Env) { env.DropRequest(creates) },
			err:      reset,
			requests: []string{"create configmaps: no answer (request lost)"},
		},
		"a lost response commits": {
			inject:   func(env *trucetest.Env) { env.DropResponse(creates) },
			err:      reset,
			commits:  true,
			requests: []string{"create configmaps: no answer (response lost)"},
		},
		"client-go retries a 429": {
			inject:   func(env *trucetest.Env) { env.Throttle(creates, time.Millisecond) },
			err:      func(err error) bool { return err == nil },
			commits:  true,
			requests: []string{"create configmaps: 429 (injected)", "create configmaps: 201"},
		},
		"a lasting 429 reaches the caller": {
			inject: func(env *trucetest.Env) { env.Throttle(trucetest.Match{Times: trucetest.Forever}, 0) },
			err:    apierrors.IsTooManyRequests,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := cluster.Env(t)
			test.inject(env)
			if err := operatorClient(t, env).Create(t.Context(), configMap(env, "a")); !test.err(err) {
				t.Errorf("Create returned %v", err)
			}
			if got := stored(t, env, "a"); got != test.commits {
				t.Errorf("stored = %t, want %t", got, test.commits)
			}
			if diff := cmp.Diff(test.requests, env.Requests(trucetest.Match{})); test.requests != nil && diff != "" {
				t.Errorf("requests (-want +got):\n%s", diff)
			}
		})
	}
}

func TestRivalWritesBeforeTheNthRequest(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	a := configMap(env, "a")
	a.Data = map[string]string{"k": "v"} // The server tracks no managers of an object that was created empty.
	env.Create(a)
	env.Before(trucetest.Match{Verbs: trucetest.Writes, Name: "a", Nth: 2}, func() error {
		return trucetest.Edit(env, a, func(cm *corev1.ConfigMap) { cm.Labels = map[string]string{"by": "rival"} })
	})
	c := operatorClient(t, env)
	must(t, c.Get(t.Context(), client.ObjectKeyFromObject(a), a))
	must(t, c.Update(t.Context(), a))
	if err := c.Update(t.Context(), a); !apierrors.IsConflict(err) {
		t.Errorf("the second update returned %v, want a conflict", err)
	}
	must(t, c.Get(t.Context(), client.ObjectKeyFromObject(a), a))
	if len(a.ManagedFields) != 1 || a.ManagedFields[0].Manager != "rival" {
		t.Errorf("managed fields = %v, want the rival's", a.ManagedFields)
	}
}

func TestGatesStandOnEitherSideOfTheCommit(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	request, response := env.PauseRequest(creates), env.PauseResponse(creates)
	c := operatorClient(t, env)
	done := make(chan error, 1)
	go func() { done <- c.Create(t.Context(), configMap(env, "a")) }()

	request.Wait()
	if stored(t, env, "a") {
		t.Error("the paused request has committed")
	}
	request.Open()
	response.Wait()
	if !stored(t, env, "a") || len(done) > 0 {
		t.Error("want a commit that the caller does not know of")
	}
	response.Open()
	must(t, <-done)
}

func TestMatch(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	c := operatorClient(t, env)
	quota := &corev1.ResourceQuota{ObjectMeta: configMap(env, "q").ObjectMeta}
	must(t, c.Create(t.Context(), quota))
	must(t, c.Update(t.Context(), quota))
	must(t, c.Status().Update(t.Context(), quota))
	must(t, c.DeleteAllOf(t.Context(), &corev1.ConfigMap{}, client.InNamespace(env.Namespace)))
	for match, want := range map[trucetest.Match]int{
		{}:                           4,
		{Verbs: trucetest.Reads}:     0,
		{Verbs: trucetest.Delete}:    1,
		{Resource: "resourcequotas"}: 3,
		{Name: "q"}:                  2,
		{Subresource: "status"}:      1,
		{Verbs: trucetest.Update, Subresource: trucetest.NoSubresource}: 1,
	} {
		if got := env.Count(match); got != want {
			t.Errorf("Count(%+v) = %d, want %d", match, got, want)
		}
	}
	env.ResetRequests()
	if got := env.Requests(trucetest.Match{}); got != nil {
		t.Errorf("after a reset: %q", got)
	}
}

func TestMistakesFailTheTest(t *testing.T) {
	t.Parallel()
	for want, mistake := range map[string]func(*trucetest.Env){
		"no request met the fault":        func(env *trucetest.Env) { env.DropResponse(creates) },
		"no request reached the gate":     func(env *trucetest.Env) { env.PauseRequest(creates).Wait() },
		"nothing watched configmaps":      func(env *trucetest.Env) { env.Events("configmaps").Hold() },
		"not a lower-case plural":         func(env *trucetest.Env) { env.Events("ConfigMap") },
		"cannot lag by -1s":               func(env *trucetest.Env) { env.Events("").Lag(-time.Second) },
		"Match.Subresource":               func(env *trucetest.Env) { env.Count(trucetest.Match{Resource: "pods/status"}) },
		"a create's URL has no name":      func(env *trucetest.Env) { env.Count(trucetest.Match{Verbs: trucetest.Create, Name: "a"}) },
		"200 is not an HTTP error status": func(env *trucetest.Env) { env.FailRequest(creates, http.StatusOK) },
		"hook: out of ideas": func(env *trucetest.Env) {
			env.After(creates, func() error { return errors.New("out of ideas") })
			must(t, operatorClient(t, env).Create(t.Context(), configMap(env, "a")))
		},
	} {
		failure(t, func(t testing.TB) {
			env := cluster.Env(t)
			env.Timeout = time.Millisecond
			mistake(env)
		}, want)
	}
}
