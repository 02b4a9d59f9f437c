package child

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestEnvironment(t *testing.T) {
	env := []string{"A=1", "KUBECONFIG=old", "KUBERNETES_SERVICE_HOST=cluster", "https_proxy=gateway", "NO_PROXY=.corp"}
	want := []string{
		"A=1", "https_proxy=gateway", "NO_PROXY=.corp", "KUBECONFIG=new", "KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT=5",
		"NO_PROXY=.corp,127.0.0.1", "no_proxy=.corp,127.0.0.1",
	}
	if diff := cmp.Diff(want, Environment(env, "new", "127.0.0.1:5")); diff != "" {
		t.Error(diff)
	}
}
