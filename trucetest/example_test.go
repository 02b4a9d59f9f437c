package trucetest_test

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/truce-k8s/truce/internal/testapi"
	"github.com/truce-k8s/truce/trucetest"
)

// t stands for the test that an example is the body of.
var t *testing.T

// An example cannot take a *testing.T, so go test does not run these by itself.
func TestExamples(parent *testing.T) {
	parent.Parallel()
	for name, example := range map[string]func(){
		"package": Example, "Before": ExampleEnv_Before, "PauseResponse": ExampleEnv_PauseResponse,
		"Hold": ExampleEvents_Hold, "Explore": ExampleCluster_Explore,
	} {
		parent.Run(name, func(test *testing.T) {
			t = test
			example()
		})
	}
}

// The response to the operator's create is lost while its cache is behind. It
// must not make a second child.
func Example() {
	env := cluster.Env(t)
	mgr := env.NewManager()
	must(t, setUpOperator(mgr))
	env.Start(mgr)

	env.NoDuplicateChildren(&corev1.Secret{})
	env.Events("secrets").Hold()
	env.DropResponse(trucetest.Match{Verbs: trucetest.Create, Resource: "secrets"})
	env.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}})

	env.Converges(func() error {
		return env.Client.Get(t.Context(), client.ObjectKey{Namespace: env.Namespace, Name: "a-secret"}, &corev1.Secret{})
	})
}

func ExampleEnv_Before() {
	env := cluster.Env(t)
	widget := &v1.Widget{ObjectMeta: metav1.ObjectMeta{Name: "w"}}
	env.Create(widget)

	// Someone edits the spec just before the operator's second status write.
	env.Before(trucetest.Match{Verbs: trucetest.Writes, Resource: "widgets", Subresource: "status", Nth: 2}, func() error {
		return trucetest.Edit(env, widget, func(w *v1.Widget) { w.Spec.Color = "red" })
	})

	operator, err := client.New(env.Config, client.Options{Scheme: scheme})
	must(t, err)
	widget.Status.Phase = "Running"
	must(t, operator.Status().Update(t.Context(), widget))
	widget.Status.Phase = "Done"
	if err := operator.Status().Update(t.Context(), widget); !apierrors.IsConflict(err) {
		t.Errorf("got %v, want a conflict", err)
	}
}

// A gate shows the moment at which a write is stored and its author does not know.
func ExampleEnv_PauseResponse() {
	env := cluster.Env(t)
	operator, err := client.New(env.Config, client.Options{Scheme: scheme})
	must(t, err)
	key := client.ObjectKey{Namespace: env.Namespace, Name: "w"}

	gate := env.PauseResponse(trucetest.Match{Verbs: trucetest.Create, Resource: "widgets"})
	created := make(chan error, 1)
	go func() {
		created <- operator.Create(t.Context(), &v1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}})
	}()
	gate.Wait()
	must(t, env.Client.Get(t.Context(), key, &v1.Widget{}))
	gate.Open()
	must(t, <-created)
}

// A stock client does not see its own write until the watch delivers it.
func ExampleEvents_Hold() {
	env := cluster.Env(t)
	mgr := env.NewManager()
	env.Start(mgr)
	operator := mgr.GetClient()
	must(t, operator.List(t.Context(), &v1.WidgetList{})) // The first read starts the watch.

	env.Events("widgets").Hold()
	widget := &v1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: env.Namespace, Name: "w"}}
	must(t, operator.Create(t.Context(), widget))
	read := func() error { return operator.Get(t.Context(), client.ObjectKeyFromObject(widget), widget) }
	if err := read(); !apierrors.IsNotFound(err) {
		t.Errorf("got %v, want a stale cache", err)
	}

	env.Events("widgets").Release()
	env.Eventually(read)
	env.AtMost(0, trucetest.Match{Verbs: trucetest.Get}) // Every read was of the cache.
}

// Whichever writes fail, and whenever the rival comes, its label survives.
func ExampleCluster_Explore() {
	cluster.Explore(t, trucetest.Exploration{Schedules: 2}, func(t testing.TB, env *trucetest.Env) {
		cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}}
		env.Create(cm)
		env.Rival("adds a label", func() error {
			return trucetest.Edit(env, cm, func(cm *corev1.ConfigMap) { cm.Labels = map[string]string{"team": "payments"} })
		})

		mgr := env.NewManager()
		must(t, setUpOperator(mgr))
		env.Start(mgr)

		env.Converges(func() error {
			if err := env.Client.Get(t.Context(), client.ObjectKeyFromObject(cm), cm); err != nil {
				return err
			}
			if cm.Labels["team"] == "" || len(cm.Finalizers) == 0 {
				return errors.New("the label or the finalizer is lost")
			}
			return nil
		})
	})
}
