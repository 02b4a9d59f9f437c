package controlplane

import (
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/ptr"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, opts Options) *ControlPlane {
	t.Helper()
	opts.Progress = os.Stderr
	cp, err := Start(t.Context(), opts)
	must(t, err)
	t.Cleanup(func() {
		must(t, cp.Stop())
		if _, err := os.Stat(cp.Dir()); err == nil {
			t.Errorf("Stop left %s", cp.Dir())
		}
	})
	return cp
}

func TestControlPlane(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	policy, audit := filepath.Join(dir, "policy.yaml"), filepath.Join(dir, "audit.log")
	must(t, os.WriteFile(policy, []byte("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, users: [alice]}]"), 0o600))
	cp := start(t, Options{GarbageCollection: true, Flags: []string{"--audit-policy-file=" + policy, "--audit-log-path=" + audit}})
	configMaps := corev1client.NewForConfigOrDie(cp.Config()).ConfigMaps("default")

	t.Run("an added user has no rights, and the flags get it audited", func(t *testing.T) {
		cfg, err := cp.AddUser("alice")
		must(t, err)
		if _, err := corev1client.NewForConfigOrDie(cfg).Pods("default").List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("got %v, want Forbidden", err)
		}
		if log, _ := os.ReadFile(audit); !strings.Contains(string(log), `"username":"alice"`) {
			t.Errorf("audit log: %s", log)
		}
	})

	t.Run("etcd gives nothing to a client with no certificate", func(t *testing.T) {
		config := cp.etcd.client.Transport.(*http.Transport).TLSClientConfig.Clone()
		config.Certificates = nil
		anonymous := &http.Client{Transport: &http.Transport{TLSClientConfig: config}}
		for _, address := range []*url.URL{cp.etcd.url, cp.env.ControlPlane.Etcd.URL} {
			stranger := &ControlPlane{etcd: etcdAccess{address, anonymous}}
			if _, err := stranger.callEtcd(t.Context(), "range", etcdRequest{Key: []byte(compactionKey)}); err == nil {
				t.Errorf("%s answered", address)
			}
		}
		_, err := cp.callEtcd(t.Context(), "range", etcdRequest{Key: []byte(compactionKey)})
		must(t, err)
	})

	t.Run("a dependent goes with its owner", func(t *testing.T) {
		owner, err := configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "owner"}}, metav1.CreateOptions{})
		must(t, err)
		dependent, err := configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Name: "dependent", OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: owner.Name, UID: owner.UID}},
		}}, metav1.CreateOptions{})
		must(t, err)
		watch, err := configMaps.Watch(t.Context(), metav1.ListOptions{
			FieldSelector: "metadata.name=dependent", ResourceVersion: dependent.ResourceVersion, TimeoutSeconds: ptr.To(int64(60)),
		})
		must(t, err)
		defer watch.Stop()
		must(t, configMaps.Delete(t.Context(), owner.Name, metav1.DeleteOptions{}))
		if event := <-watch.ResultChan(); event.Type != "DELETED" {
			t.Errorf("got event %+v, want the dependent's deletion", event)
		}
	})

	t.Run("a restart keeps the data, and a compaction forgets its past", func(t *testing.T) {
		first, err := configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{})
		must(t, err)
		first.Data = map[string]string{"version": "second"}
		_, err = configMaps.Update(t.Context(), first, metav1.UpdateOptions{})
		must(t, err)
		past := metav1.ListOptions{ResourceVersion: first.ResourceVersion, ResourceVersionMatch: metav1.ResourceVersionMatchExact}

		must(t, cp.RestartAPIServer(t.Context()))
		if now, err := configMaps.Get(t.Context(), "a", metav1.GetOptions{}); err != nil || now.Data["version"] != "second" {
			t.Errorf("after the restart: %v, error %v", now, err)
		}
		_, err = configMaps.List(t.Context(), past)
		must(t, err)
		must(t, cp.Compact(t.Context()))
		if _, err := configMaps.List(t.Context(), past); !apierrors.IsResourceExpired(err) {
			t.Errorf("after the compaction: got %v, want 410", err)
		}
	})
}

func TestFailedStartQuotesTheServer(t *testing.T) {
	t.Parallel()
	_, err := Start(t.Context(), Options{Flags: []string{"--no-such-flag=1"}})
	if err == nil || !strings.Contains(err.Error(), "unknown flag: --no-such-flag") {
		t.Errorf("got %v", err)
	}
}
