package trucetest_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/trucetest"
)

// This is the first test of docs/testing.md.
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
