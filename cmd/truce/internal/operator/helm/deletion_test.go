package helm

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/trucetest"
)

var (
	claims          = corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim")
	serviceAccounts = corev1.SchemeGroupVersion.WithKind("ServiceAccount")
)

const claimTemplate = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
  spec: {accessModes: [ReadWriteOnce], storageClassName: "{{ .Values.class }}", resources: {requests: {storage: 1Gi}}}}`

// storeChart has, if the value store is set, what a database needs. A bad port fails it after all of that is written.
var storeChart = files{"values.yaml": "class: fast", "templates/service.yaml": badService, "templates/store.yaml": `
{{- if .Values.store }}
` + claimTemplate + `
---
{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {user: app}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}
{{- end }}`}

// put creates an object as a user would.
func (s *site) put(text string) *untyped {
	s.t.Helper()
	content, err := parseDocument(text)
	must(s.t, err)
	obj := &untyped{Object: content}
	s.Create(obj)
	return obj
}

// handOver creates the objects of storeChart with the annotations that let the release take them in.
func (s *site) handOver() (all []*untyped) {
	s.t.Helper()
	for text := range strings.SplitSeq(strings.NewReplacer("{{- if .Values.store }}", "", "{{- end }}", "", "{{ .Values.class }}", "fast").Replace(storeChart["templates/store.yaml"]), "---") {
		all = append(all, s.put(strings.Replace(text, "metadata: {", fmt.Sprintf("metadata: {annotations: {%s: web, %s: %s}, ", releaseNameAnnotation, releaseNamespaceAnnotation, s.Namespace), 1)))
	}
	return all
}

func (s *site) bind(claim string) *untyped {
	s.t.Helper()
	obj := s.await(claims, claim)
	s.mergePatch(obj, "binder", `{"spec": {"volumeName": "disk"}}`)
	return obj
}

// wantIntact checks that objects are not deleted, and that the garbage collector would leave them too.
func (s *site) wantIntact(objects ...*untyped) {
	s.t.Helper()
	for _, obj := range objects {
		now := s.find(obj.GroupVersionKind(), obj.GetNamespace()+"/"+obj.GetName())
		equal(s.t, obj.GetKind()+" "+obj.GetName()+": its UID, deletion and owners",
			[]string{field(now, "metadata.uid"), field(now, "metadata.deletionTimestamp"), field(now, "metadata.ownerReferences")}, []string{string(obj.GetUID()), "<nil>", "<nil>"})
	}
}

// awaitDeleted also accepts an object that a finalizer holds, as no controller runs here to release a claim.
func (s *site) awaitDeleted(kind schema.GroupVersionKind, name string) {
	s.t.Helper()
	s.Eventually(func() error {
		if obj := s.find(kind, name); obj != nil && obj.GetDeletionTimestamp() == nil {
			return fmt.Errorf("%s %s is not deleted", kind.Kind, name)
		}
		return nil
	})
}

func (s *site) releaseClaim(name string) {
	s.t.Helper()
	s.awaitDeleted(claims, name)
	s.mergePatch(s.find(claims, name), "protection", `{"metadata": {"finalizers": null}}`)
}

func TestWhatIsOlderThanAnAttemptOutlivesIt(t *testing.T) {
	t.Parallel()
	failing := values{"store": true, "port": int64(99999)}
	for name, fail := range map[string]func(*site) []*untyped{
		"an install that is corrected": func(s *site) []*untyped {
			older := s.handOver()
			s.start()
			s.create(failing)
			s.awaitCondition(releaseFailed, "InstallError", "99999")
			s.setSpec(values{})
			s.awaitRevision(1)
			return older
		},
		"an install that is deleted": func(s *site) []*untyped {
			older := s.handOver()
			s.start()
			s.create(failing)
			s.awaitCondition(releaseFailed, "InstallError", "99999")
			return older
		},
		"an upgrade that is rolled back": func(s *site) []*untyped {
			s.install(nil)
			older := s.handOver()
			s.setSpec(failing)
			s.awaitCondition(releaseFailed, "UpgradeError", "99999")
			return older
		},
		"an upgrade that finds them only after its check": func(s *site) []*untyped {
			s.install(nil)
			checked := s.PauseResponse(trucetest.Match{Verbs: trucetest.Create, Resource: "secrets"})
			s.setSpec(failing)
			checked.Wait()
			older := s.handOver()
			checked.Open()
			s.awaitCondition(releaseFailed, "UpgradeError", "99999")
			return older
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, storeChart)
			older := fail(s)
			s.uninstall()
			s.wantIntact(older...)
			equal(t, "what the attempt created", s.find(serviceAccounts, "web"), nil)
		})
	}
}

func TestARollbackDeletesWhatTheAttemptCreatedUnlessItHoldsData(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(storeChart, files{"templates/more.yaml": `
{{- if .Values.store }}
` + strings.Replace(claimTemplate, "name: data", "name: unbound", 1) + `
---
{apiVersion: v1, kind: Secret, metadata: {name: filled}}
---
{apiVersion: test.example.com/v1, kind: Widget, metadata: {name: database}}
---
{apiVersion: test.example.com/v1, kind: Widget, metadata: {name: route}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: "db:1"}]}}
---` + jobHook("verify", "helm.sh/hook: post-upgrade") + `
{{- end }}`}))
	s.install(nil)
	s.setSpec(values{"store": true})
	s.await(jobs, "verify")
	data := []*untyped{s.bind("data"), s.find(secretKind, "filled"), s.find(widgets, "database"), s.find(deployments.GroupVersion().WithKind("StatefulSet"), "db")}
	s.mergePatch(data[1], "issuer", `{"stringData": {"key": "made once"}}`)
	s.put(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: database-0, ownerReferences: [{apiVersion: test.example.com/v1, kind: Widget, name: database, uid: %s}]},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, data[2].GetUID()))

	s.setSpec(values{}) // So that no retry takes them in again.
	s.finishJob("verify", false)
	s.wantRevisions("1 deployed")
	s.wantIntact(data...)
	s.awaitEvent("PersistentVolumeClaim " + s.Namespace + "/data is not deleted, as it is bound to a volume")
	s.awaitDeleted(claims, "unbound")
	equal(t, "the rest", []*untyped{s.find(secretKind, "login"), s.find(configMaps, "settings"), s.find(widgets, "route")}, []*untyped{nil, nil, nil})
}

func TestACorrectionThatNeedsAnotherClaim(t *testing.T) {
	t.Parallel()
	begin := func(t *testing.T) *site {
		t.Parallel()
		s := newSite(t, storeChart)
		s.start()
		s.create(values{"store": true, "class": "fsat", "port": int64(99999)})
		s.awaitCondition(releaseFailed, "InstallError", "99999")
		return s
	}
	t.Run("replaces one that is not bound, and nothing else", func(t *testing.T) {
		s := begin(t)
		settings := s.find(configMaps, "settings")
		s.setSpec(values{"store": true})
		s.releaseClaim("data")
		s.awaitRevision(1)
		equal(t, "the class", field(s.find(claims, "data"), "spec.storageClassName"), "fast")
		equal(t, "the ConfigMap", s.find(configMaps, "settings").GetUID(), settings.GetUID())
	})
	t.Run("waits for the user to delete one that is bound", func(t *testing.T) {
		s := begin(t)
		claim := s.bind("data")
		s.setSpec(values{"store": true})
		s.awaitCondition(releaseFailed, "InstallError", "only deleting PersistentVolumeClaim "+s.Namespace+"/data would", "it is bound to a volume")
		equal(t, "the claim's deletion", field(s.find(claims, "data"), "metadata.deletionTimestamp"), "<nil>")
		must(t, s.Client.Delete(t.Context(), claim))
		s.releaseClaim("data")
		s.awaitRevision(1)
	})
	t.Run("keeps one that is bound just before its deletion", func(t *testing.T) {
		s := begin(t)
		deletion := s.PauseRequest(trucetest.Match{Verbs: trucetest.Delete, Resource: "persistentvolumeclaims"})
		s.setSpec(values{"store": true})
		deletion.Wait()
		s.bind("data")
		deletion.Open()
		s.awaitCondition(releaseFailed, "it is bound to a volume")
		equal(t, "the claim's deletion", field(s.find(claims, "data"), "metadata.deletionTimestamp"), "<nil>")
	})
	t.Run("deletes nothing for a form that is invalid in itself", func(t *testing.T) {
		s := begin(t)
		s.setSpec(values{"store": true, "class": "No Class"})
		s.awaitCondition(releaseFailed, "InstallError", "patching PersistentVolumeClaim")
		equal(t, "the claim's deletion", field(s.find(claims, "data"), "metadata.deletionTimestamp"), "<nil>")
	})
}

func TestAHookTakesThePlaceOfNoData(t *testing.T) {
	t.Parallel()
	s := newSite(t, files{"values.yaml": "class: fast", "templates/service.yaml": badService, "templates/hooks.yaml": strings.ReplaceAll(claimTemplate+`
---
{apiVersion: v1, kind: Secret, metadata: {name: filled}}
---
{apiVersion: v1, kind: Secret, metadata: {name: users}, stringData: {key: from-the-chart}}`, "metadata: {", "metadata: {annotations: {helm.sh/hook: pre-install}, ")})
	users := s.put(`{apiVersion: v1, kind: Secret, metadata: {name: users}, stringData: {key: mine}}`)
	failure := s.PauseRequest(trucetest.Match{Verbs: trucetest.Create, Resource: "services"})
	s.start()
	s.create(values{"port": int64(99999)})
	failure.Wait()
	claim := s.bind("data")
	s.mergePatch(s.find(secretKind, "filled"), "issuer", `{"data": {"key": "b25jZQ=="}}`)
	s.setSpec(values{"port": int64(80)})
	failure.Open()
	s.awaitRevision(1)
	s.wantIntact(claim, users)
	equal(t, "the values", []string{field(s.find(secretKind, "filled"), "data.key"), field(s.find(secretKind, "users"), "data.key")}, []string{"b25jZQ==", "bWluZQ=="})
	s.awaitEvent("/users is not replaced by the hook of its name")
}

func TestAnUninstallLeavesSharedHooksAndCopies(t *testing.T) {
	t.Parallel()
	s := newSite(t, files{"templates/all.yaml": `
{{- range list .Values.far .Release.Namespace }}
{apiVersion: v1, kind: Secret, metadata: {name: pull, namespace: {{ . }}, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}}
---
{{- end }}
{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}-hook", namespace: {{ .Values.far }}, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}", namespace: {{ .Values.far }}}}`})
	far := s.NewNamespace()
	first := operator.NewObject(s.cr.GroupVersionKind())
	first.SetName("first")
	first.Object["spec"] = values{"far": far}
	s.Create(first)
	s.start()
	s.awaitField(first.GroupVersionKind(), "first", "status.deployedRelease.revision", "1")
	s.create(values{"far": far})
	s.awaitRevision(1)
	s.setSpec(values{"far": far, "upgraded": true})
	s.awaitRevision(2)
	backup := s.find(configMaps, far+"/web")
	backup.SetName("backup")
	backup.SetResourceVersion("")
	s.Create(backup)
	s.awaitPass()

	kept := []*untyped{s.find(secretKind, "pull"), s.find(secretKind, far+"/pull"), backup}
	s.uninstall()
	s.wantIntact(kept...)
	equal(t, "the release's own", []*untyped{s.find(configMaps, far+"/web"), s.find(configMaps, far+"/web-hook")}, []*untyped{nil, nil})
}

func TestAnOrphaningDeletionLeavesTheRelease(t *testing.T) {
	t.Parallel()
	s := newSite(t, webChart)
	s.install(nil)
	must(t, s.Client.Delete(t.Context(), s.cr, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
	s.awaitField(s.cr.GroupVersionKind(), "web", "metadata.finalizers", "[orphan]")
	equal(t, "deletions", s.Requests(trucetest.Match{Verbs: trucetest.Delete}), nil)
}

func TestAResourceCannotSendItsReleaseOutsideTheWatchedNamespaces(t *testing.T) {
	t.Parallel()
	for _, annotation := range []string{targetAnnotation, pinAnnotation} {
		t.Run(annotation, func(t *testing.T) {
			t.Parallel()
			s := newClusterSite(t)
			outside := s.NewNamespace()
			s.cr.SetAnnotations(files{annotation: outside})
			s.start()
			s.create(nil)
			s.awaitCondition(irreconcilable, "outside the operator's WATCH_NAMESPACE")

			// Nor does the repair of a deployed release follow the annotation.
			s.annotate(annotation, s.Namespace)
			s.awaitRevision(1)
			s.annotate(annotation, outside)
			s.awaitCondition(irreconcilable, "outside the operator's WATCH_NAMESPACE")
			s.uninstall()
			for _, request := range s.Requests(trucetest.Match{}) {
				if strings.Contains(request, outside) {
					t.Errorf("the operator sent %s", request)
				}
			}
		})
	}
}

func newClusterSite(t *testing.T) *site {
	s := newSiteOf(t, cluster.Env(t), "ClusterSite", webChart)
	s.writeWatches("chart", "selector: {matchLabels: {test: "+s.Namespace+"}}")
	s.cr.SetNamespace("")
	s.cr.SetName(s.Namespace)
	s.cr.SetLabels(files{"test": s.Namespace})
	return s
}
