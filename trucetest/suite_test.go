package trucetest_test

import (
	"errors"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce"
)

// This is the advice of docs/testing.md for a kubebuilder suite.
func TestASuiteMeetsAMergeOnceItsClientHasAName(t *testing.T) {
	t.Parallel()
	for owner, want := range map[string]string{"": "own-manager", "test": ""} {
		r := newRace(t, true)
		r.Events("services").Hold()
		k8sClient, err := client.New(r.Config, client.Options{FieldOwner: owner})
		must(t, err)
		edited := r.service.DeepCopy()
		edited.Labels = map[string]string{"team": "a"}
		must(t, k8sClient.Update(t.Context(), edited))

		addPort("ours", 82)(r.service)
		refusal := &truce.ConflictError{}
		if err := r.c.Update(t.Context(), r.service); err != nil && !errors.As(err, &refusal) || refusal.Rule != want {
			t.Errorf("with the field owner %q: got %v, want the rule %q", owner, err, want)
		}
	}
}
