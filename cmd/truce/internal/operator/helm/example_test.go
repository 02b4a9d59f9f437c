package helm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

const example = "../../../../../examples/helm"

// The operator has only the rights that the example's manifests give, and the
// files that its Dockerfile copies.
func TestExampleRunsUnderItsOwnRole(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	s.dir = t.TempDir()
	dockerfile, err := os.ReadFile(example + "/Dockerfile")
	must(t, err)
	for line := range strings.Lines(string(dockerfile)) {
		if words := strings.Fields(line); len(words) == 3 && words[0] == "COPY" && strings.HasPrefix(words[2], "/opt/helm/") {
			from, to := filepath.Join(example, "../..", words[1]), filepath.Join(s.dir, strings.TrimPrefix(words[2], "/opt/helm/"))
			if data, err := os.ReadFile(from); err == nil {
				must(t, os.WriteFile(to, data, 0o644))
			} else {
				must(t, os.CopyFS(to, os.DirFS(from)))
			}
		}
	}

	built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), example+"/config")
	must(t, err)
	manifest, err := built.AsYaml()
	must(t, err)
	objects, err := parseManifest(string(manifest), 0)
	must(t, err)
	for _, o := range objects {
		must(t, s.Client.Create(t.Context(), o.content()))
	}
	const account = "system:serviceaccount:gateway-system:gateway-operator"
	sample, err := os.ReadFile(example + "/config/samples/edge.yaml")
	must(t, err)
	s.cr.Object, err = parseDocument(string(sample))
	must(t, err)
	s.cr.SetNamespace(s.Namespace)
	s.Eventually(func() error { return s.Client.Create(t.Context(), s.cr) })
	for _, right := range []authorizationv1.ResourceAttributes{{Verb: "list", Resource: "secrets"}, {Namespace: "gateway-system", Verb: "create", Group: "coordination.k8s.io", Resource: "leases"}} {
		s.Eventually(func() error {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: account, ResourceAttributes: &right}}
			if err := s.Client.Create(t.Context(), review); err != nil || review.Status.Allowed {
				return err
			}
			return waiting{what: "the role to be in force"}
		})
	}

	cfg := rest.CopyConfig(s.Config)
	cfg.Impersonate.UserName = account
	// The admission of owner references learns of a new kind only every 30 seconds.
	asAccount, err := client.New(cfg, client.Options{Mapper: s.Client.RESTMapper()})
	must(t, err)
	s.Eventually(func() error {
		owned := metav1.ObjectMeta{Namespace: s.Namespace, Name: "probe", OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(s.cr, s.cr.GroupVersionKind())}}
		return asAccount.Create(t.Context(), &corev1.Secret{ObjectMeta: owned}, client.DryRunAll)
	})
	s.options.Namespaces = nil
	s.options.LeaderElect, s.options.LeaseName, s.options.LeaseNamespace = true, "gateway-operator", "gateway-system"
	s.startWith(cfg)
	s.awaitRevision(1)
	s.awaitEvent("OverrideValuesInUse")
	routes := schema.GroupVersionKind{Group: "gateway.example.com", Version: "v1alpha1", Kind: "Route"}
	role := "gateway:" + s.Namespace + ":edge"
	s.await(routes, "edge-shop")
	s.await(deployments, "edge-cache")
	generated := func() string {
		return field(s.await(secretKind, "edge-admin"), "data") + field(s.await(secretKind, "edge-tls"), "data")
	}
	before := generated()
	must(t, s.Client.Delete(t.Context(), s.await(clusterRoles, role)))
	s.await(clusterRoles, role)

	s.edit(s.cr, func(cr *unstructured.Unstructured) {
		cr.Object["spec"] = values{"cache": values{"enabled": false}, "check": values{"enabled": true}, "autoscaling": values{"enabled": true}}
	})
	s.finishJob("edge-check", true)
	s.awaitRevision(2)
	equal(t, "the password and certificate", generated(), before)
	equal(t, "dropped objects", []*untyped{s.find(routes, "edge-shop"), s.find(deployments, "edge-cache"), s.find(jobs, "edge-check")}, []*untyped{nil, nil, nil})

	s.uninstall()
	equal(t, "what is left", []*untyped{s.find(clusterRoles, role), s.find(secretKind, "edge-tls")}, []*untyped{nil, nil})
	s.NoErrors()
	equal(t, "refusals", s.Logged("forbidden"), []string{})
}
