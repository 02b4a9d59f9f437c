package trucetest_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/truce-k8s/truce/trucetest"
)

// These are the tests of docs/testing.md, word for word.

func TestOneSecretDespiteALostResponse(t *testing.T) {
	env := cluster.Env(t)
	mgr := env.NewManager()
	if err := setUpOperator(mgr); err != nil {
		t.Fatal(err)
	}
	env.Start(mgr)

	env.Events("secrets").Hold()
	env.DropResponse(trucetest.Match{Verbs: trucetest.Create, Resource: "secrets"})
	env.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}})

	env.Converges(func() error {
		var secrets corev1.SecretList
		if err := env.Client.List(t.Context(), &secrets, client.InNamespace(env.Namespace)); err != nil || len(secrets.Items) == 1 {
			return err
		}
		return fmt.Errorf("%d Secrets, want 1", len(secrets.Items))
	})
}

func TestKeepsOtherFinalizers(t *testing.T) {
	cluster.Explore(t, trucetest.Exploration{}, func(t testing.TB, env *trucetest.Env) {
		cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}}
		env.Create(cm)
		env.Rival("adds its own finalizer", func() error {
			return trucetest.Edit(env, cm, func(cm *corev1.ConfigMap) { controllerutil.AddFinalizer(cm, "example.com/backup") })
		})

		mgr := env.NewManager()
		if err := setUpOperator(mgr); err != nil {
			t.Fatal(err)
		}
		env.Start(mgr)

		env.Converges(func() error {
			if err := env.Client.Get(t.Context(), client.ObjectKeyFromObject(cm), cm); err != nil || len(cm.Finalizers) == 2 {
				return err
			}
			return fmt.Errorf("finalizers are %q", cm.Finalizers)
		})
	})
}
