package helm

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/trucetest"
)

const firstRevision = "sh.helm.release.v1.web.v1"

// Every stored release holds this digest: another way to make it would upgrade them all.
func TestTheDigestOfInputsIsStable(t *testing.T) {
	t.Parallel()
	s := newSite(t, files{"values.yaml": "a: b"}, "overrideValues: {tag: v2}")
	s.install(values{"size": int64(2), "host": "a<b"})
	// chart=$(printf '10:Chart.yaml43:{apiVersion: v2, name: web, version: 1.0.0}11:values.yaml4:a: b' | sha256sum | cut -c-64)
	// printf '64:%s39:%s' $chart '{"host":"a\u003cb","size":2,"tag":"v2"}' | sha256sum
	equal(t, "the digest", s.find(secretKind, firstRevision).GetAnnotations()["truce-k8s.github.io/inputs"], "fa005ff9f75d3c41775f7a73c8aefeff5032b26045efe6d20b82820367b7edcf")
}

func TestWhatAnotherVersionHasStoredIsTolerated(t *testing.T) {
	t.Parallel()
	s := newSite(t, webChart)
	// stallAt stops the operator where a request fails, and gives its record what this version does not know.
	stallAt := func(m trucetest.Match, start func()) {
		m.Times = trucetest.Forever
		outage := s.FailRequest(m, http.StatusServiceUnavailable)
		start()
		s.awaitCondition(releaseFailed, "True")
		s.Stop()
		outage.Remove()
		s.edit(s.find(secretKind, firstRevision), func(secret *untyped) {
			secret.SetAnnotations(with(secret.GetAnnotations(), files{stepAnnotation: "rehearsal", operator.Prefix + "later": "kept"}))
			secret.Object["data"].(values)["later"] = "a2VwdA=="
		})
		s.start()
	}

	stallAt(trucetest.Match{Verbs: trucetest.Create, Resource: "configmaps"}, func() {
		// The hook tells a finished install from objects that the repair of drift has made.
		writeFiles(t, s.dir, files{"chart/templates/hook.yaml": `{apiVersion: v1, kind: ServiceAccount, metadata: {name: done, annotations: {helm.sh/hook: post-install}}}`})
		s.start()
		s.create(nil)
	})
	s.awaitRevision(1)
	equal(t, "the post-install hook", field(s.find(secretKind.GroupVersion().WithKind("ServiceAccount"), "done"), "metadata.name"), "done")
	record := s.find(secretKind, firstRevision)
	equal(t, "unknown keys", []string{record.GetAnnotations()[operator.Prefix+"later"], field(record, "data.later")}, []string{"kept", "a2VwdA=="})

	stallAt(trucetest.Match{Verbs: trucetest.Delete, Resource: "configmaps"}, func() { must(t, s.Client.Delete(t.Context(), s.cr)) })
	s.awaitGone(s.cr.GroupVersionKind(), "web")
	equal(t, "the ConfigMap", field(s.find(configMaps, "web"), "metadata.name"), "no object")
}

// The folders of what released binaries stored. In each, the resource web has two revisions, and busy waits for a hook.
const (
	format1 = "testdata/stored-by-apply" // 92e6aea
	format2 = "testdata/stored-by-patch" // e0bb7ab. It also has broken, whose install has failed.
)

// newStoredSite restores some resources of a folder, with their releases and objects. The first is the site's.
func newStoredSite(t *testing.T, folder string, names ...string) *site {
	t.Helper()
	s := newSite(t, nil)
	must(t, os.RemoveAll(filepath.Join(s.dir, "chart")))
	must(t, os.CopyFS(filepath.Join(s.dir, "chart"), os.DirFS(folder+"/chart")))
	data, err := os.ReadFile(folder + "/objects.jsonl")
	must(t, err)
	// The names of releases' namespaces are packed in their Secrets, so these tests take turns in one.
	s.Namespace, s.options.Namespaces = "stored", []string{"stored"}
	s.cr.SetNamespace(s.Namespace)
	s.cr.SetName(names[0])
	must(t, client.IgnoreAlreadyExists(s.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}})))
	t.Cleanup(func() {
		s.Stop()
		ctx := context.WithoutCancel(t.Context())
		for _, kind := range []schema.GroupVersionKind{s.cr.GroupVersionKind(), secretKind, configMaps, deployments, services, jobs} {
			must(t, s.Client.DeleteAllOf(ctx, operator.NewObject(kind), client.InNamespace(s.Namespace), client.PropagationPolicy("Background")))
		}
		for _, name := range names {
			s.cr.SetName(name)
			must(t, s.Client.Patch(ctx, s.cr, client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`))))
		}
	})
	uids := map[string]string{}
	for line := range strings.Lines(string(data)) {
		for old, restored := range uids {
			line = strings.ReplaceAll(line, old, restored)
		}
		stored := fromJSON([]byte(line))
		if !slices.ContainsFunc(names, func(name string) bool { return strings.Contains(stored.GetName(), name) }) {
			continue
		}
		obj := stored.DeepCopy()
		obj.SetResourceVersion("")
		if obj.GetKind() == "Job" {
			obj.Object["spec"].(values)["manualSelector"] = true
		}
		must(t, s.Client.Create(t.Context(), obj))
		uids[string(stored.GetUID())] = string(obj.GetUID())
		s.mergePatch(obj, "restore", string(toJSON(values{"metadata": values{"managedFields": stored.GetManagedFields()}})))
		if obj.GetKind() == "Site" {
			obj.Object["status"] = stored.Object["status"]
			must(t, s.Client.Status().Update(t.Context(), obj))
		}
	}
	return s
}

func TestStoredReleasesGoOn(t *testing.T) {
	for _, folder := range []string{format1, format2} {
		t.Run(filepath.Base(folder), func(t *testing.T) { storedReleasesGoOn(t, newStoredSite(t, folder, "web", "busy")) })
	}
}

func storedReleasesGoOn(t *testing.T, s *site) {
	state := func() (all []*untyped) {
		return append(all, s.find(secretKind, "web"), s.find(configMaps, "web"), s.find(configMaps, "busy-4fcdca"), s.find(deployments, "web"), s.find(jobs, "busy-migrate"))
	}
	before, password := state(), field(s.find(secretKind, "web"), "data.password")
	s.start()
	s.awaitPass()
	equal(t, "the objects", state(), before)
	equal(t, "creations", s.Count(trucetest.Match{Verbs: trucetest.Create}), 0)
	s.wantRevisions("1 deployed", "2 pending-upgrade", "1 superseded", "2 deployed")

	s.finishJob("busy-migrate", true)
	s.awaitField(configMaps, "busy", "data.color", "red")
	s.awaitGone(configMaps, "busy-4fcdca") // Its name is generated for each revision.

	s.setSpec(values{"color": "green"})
	s.awaitRevision(3)
	equal(t, "the ConfigMap", field(s.find(configMaps, "web"), "data"), "map[color:green]")
	equal(t, "the password", field(s.find(secretKind, "web"), "data.password"), password)
	if pod := field(s.find(deployments, "web"), "spec.template.spec.containers"); strings.Contains(pod, "EXTRA") || strings.Contains(pod, "sidecar") {
		t.Errorf("dropped fields remain: %s", pod)
	}
	s.NoErrors()
}
