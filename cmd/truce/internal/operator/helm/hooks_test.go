package helm

import (
	"fmt"
	"net/http"
	"regexp"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/trucetest"
)

func TestHooksRunInOrderAndHoldNoWorker(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, files{
		"templates/a.yaml": `{{ if .Values.hooks }}` + jobHook("a", `helm.sh/hook: "pre-install,post-install", helm.sh/hook-weight: "2"`) + `{{ end }}`,
		"templates/b.yaml": `{{ if .Values.hooks }}` + jobHook("b", `helm.sh/hook: pre-install, helm.sh/hook-weight: "-1", helm.sh/hook-delete-policy: hook-succeeded`) + `{{ end }}`,
		"templates/t.yaml": jobHook("test", "helm.sh/hook: test"),
	}), "reconcilePeriod: 1h")
	s.options.Workers = 1
	s.start()
	s.create(values{"hooks": true})
	s.awaitCondition(ready, "False", "Waiting for the pre-install hook Job "+s.Namespace+"/b")
	equal(t, "what must wait", []*untyped{s.find(jobs, "a"), s.find(configMaps, "web")}, []*untyped{nil, nil})
	equal(t, "the running Job's time to live", field(s.find(jobs, "b"), "spec.ttlSecondsAfterFinished"), "<nil>")

	other := operator.NewObject(s.cr.GroupVersionKind())
	other.SetName("other")
	s.Create(other)
	s.await(configMaps, "other")

	s.finishJob("b", true)
	first := s.await(jobs, "a")
	s.finishJob("a", true)
	s.awaitCondition(ready, "post-install hook")
	if s.find(jobs, "a").GetUID() == first.GetUID() {
		t.Error("the post-install hook was not created anew")
	}
	s.finishJob("a", true)
	s.awaitRevision(1)
	equal(t, "the finished Job's time to live", field(s.find(jobs, "a"), "spec.ttlSecondsAfterFinished"), "0")
	equal(t, "hooks that should not exist", []*untyped{s.find(jobs, "b"), s.find(jobs, "test")}, []*untyped{nil, nil})
	s.NoErrors()
}

func TestAFailedHookRollsBackWithRollbackHooks(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, files{
		"templates/verify.yaml": jobHook("verify", "helm.sh/hook: post-upgrade, helm.sh/hook-delete-policy: hook-failed"),
		"templates/undo.yaml":   jobHook("undo", "helm.sh/hook: post-rollback"),
	}))
	s.install(nil)
	s.setSpec(values{"color": "red"})
	s.finishJob("verify", false)
	s.await(jobs, "undo")
	s.wantRevisions("1 deployed", "2 pending-rollback")
	equal(t, "the color", field(s.find(configMaps, "web"), "data.color"), "blue")
	equal(t, "the failed hook", s.find(jobs, "verify"), nil)
	s.finishJob("undo", true)
	s.awaitEvent("post-upgrade hook Job " + s.Namespace + "/verify failed: BackoffLimitExceeded")

	s.finishJob("verify", true)
	s.awaitRevision(2)
}

func TestAFailedPreUpgradeHookRunsTheRollbackHooks(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, files{
		"templates/drain.yaml": jobHook("drain", "helm.sh/hook: pre-upgrade"),
		"templates/undo.yaml":  jobHook("undo", "helm.sh/hook: pre-rollback"),
	}))
	s.install(nil)
	s.setSpec(values{"color": "red"})
	s.finishJob("drain", false)
	s.await(jobs, "undo")
	s.wantRevisions("1 deployed", "2 pending-rollback")
}

func TestRevertingTheSpecUndoesAnUpgradeWhoseRollbackFailed(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, files{"templates/service.yaml": badService, "templates/undo.yaml": jobHook("undo", "helm.sh/hook: pre-rollback")}))
	s.install(values{"color": "blue"})
	s.setSpec(values{"extra": "x", "port": int64(99999)})
	s.awaitCondition(ready, "pre-rollback hook")
	s.setSpec(values{"color": "blue"})
	s.finishJob("undo", false)
	s.wantRevisions("1 deployed")
	equal(t, "data", field(s.find(configMaps, "web"), "data"), "map[color:blue]")
}

func TestAHookThatEndsWhileTheOperatorIsDownDoesNotRunAgain(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, files{
		"templates/a.yaml": `{apiVersion: v1, kind: ConfigMap, metadata: {name: a, annotations: {helm.sh/hook: pre-install}}}`,
		"templates/b.yaml": jobHook("b", "helm.sh/hook: pre-install"),
	}))
	s.start()
	s.create(nil)
	s.awaitCondition(ready, "pre-install hook Job")
	s.Stop()
	must(t, s.Client.Delete(t.Context(), s.find(configMaps, "a")))
	must(t, s.Client.Delete(t.Context(), s.find(jobs, "b"), client.PropagationPolicy("Background")))
	s.restart()
	s.awaitRevision(1)
	equal(t, "the hooks", []*untyped{s.find(configMaps, "a"), s.find(jobs, "b")}, []*untyped{nil, nil})
}

func TestAFailedHookStaysFailedOnceItsPolicyHasDeletedIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, files{"templates/hook.yaml": jobHook("migrate", "helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-failed")}))
	deleted := s.PauseResponse(trucetest.Match{Verbs: trucetest.Delete, Resource: "jobs"})
	s.start()
	s.create(nil)
	s.awaitCondition(ready, "pre-install hook Job")
	s.finishJob("migrate", false)
	deleted.Wait()
	s.restart()
	s.awaitEvent("migrate failed: its object is gone")
	equal(t, "the ConfigMap", s.find(configMaps, "web"), nil)
}

func TestANewSpecWaitsForARunningHook(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, files{"templates/hook.yaml": jobHook("migrate", "helm.sh/hook: pre-upgrade")}))
	s.install(nil)
	s.setSpec(values{"color": "red"})
	running := s.await(jobs, "migrate")
	s.setSpec(values{"color": "green"})
	s.awaitCondition(ready, "of an earlier attempt")
	equal(t, "the Job", s.find(jobs, "migrate").GetUID(), running.GetUID())

	s.finishJob("migrate", true)
	s.Eventually(func() error {
		if job := s.await(jobs, "migrate"); job.GetUID() != running.GetUID() {
			return finishJob(s.Env, job, true)
		}
		return waiting{what: "another Job"}
	})
	s.awaitRevision(2)
	equal(t, "the color", field(s.find(configMaps, "web"), "data.color"), "green")
}

func TestDriftIsRepairedWhenTheSpecThatEndsAnAttemptDoesNotRender(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, files{"templates/hook.yaml": `{{ if .Values.broken }}{{ fail "broken" }}{{ end }}` + jobHook("migrate", "helm.sh/hook: pre-upgrade")}))
	s.install(nil)
	s.setSpec(values{"color": "red"})
	s.await(jobs, "migrate")
	s.setSpec(values{"broken": true})
	s.awaitCondition(ready, "of an earlier attempt")
	s.finishJob("migrate", true)
	s.awaitCondition(irreconcilable, "broken")
	must(t, s.Client.Delete(t.Context(), s.find(configMaps, "web")))
	s.awaitField(configMaps, "web", "data.color", "blue")
}

func TestHooksThatHoldDataAreNotDeleted(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, files{"templates/hooks.yaml": `
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  labels: {color: {{ .Values.color }}}
  annotations: {helm.sh/hook: "pre-install,pre-upgrade", helm.sh/hook-delete-policy: hook-failed}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: "{{ .Release.Namespace }}-data", annotations: {helm.sh/hook: pre-install}}}`}))
	namespaces := corev1.SchemeGroupVersion.WithKind("Namespace")
	s.install(nil)
	first := s.find(claims, "data")
	s.setSpec(values{"color": "red"})
	s.awaitRevision(2)
	s.uninstall()
	claim := s.await(claims, "data")
	equal(t, "the claim", claim.GetUID(), first.GetUID())
	equal(t, "its label", claim.GetLabels()["color"], "red")
	equal(t, "its owners", claim.GetOwnerReferences(), nil)
	for _, obj := range []*untyped{claim, s.await(namespaces, s.Namespace+"-data")} {
		equal(t, "the "+obj.GetKind()+"'s deletion", field(obj, "metadata.deletionTimestamp"), "<nil>")
	}
}

func TestAHookWaitsForAnotherReleasesOfTheSameName(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, files{"templates/hook.yaml": jobHook("migrate", "helm.sh/hook: pre-install")}))
	s.start()
	other := operator.NewObject(s.cr.GroupVersionKind())
	other.SetName("other")
	s.Create(other)
	running := s.await(jobs, "migrate")
	s.create(nil)
	s.awaitCondition(ready, "a hook of another release")
	equal(t, "the Job", s.find(jobs, "migrate").GetUID(), running.GetUID())
	s.Eventually(func() error {
		if s.find(configMaps, "web") != nil && s.find(configMaps, "other") != nil {
			return nil
		}
		if job := s.find(jobs, "migrate"); job != nil && isRunning(job) {
			must(t, finishJob(s.Env, job, true))
		}
		return waiting{what: "both releases"}
	})
}

func TestAHookThatTheRoleForbidsBlocksNeitherANewSpecNorDeletion(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, files{"templates/hook.yaml": `{{ if .Values.hook }}` + jobHook("migrate", `helm.sh/hook: "pre-install,pre-upgrade"`) + `{{ end }}`}))
	s.FailRequest(trucetest.Match{Resource: "jobs", Times: trucetest.Forever}, http.StatusForbidden)
	s.start()
	s.create(values{"hook": true})
	s.awaitCondition(releaseFailed, "InstallError", "migrate")
	s.setSpec(values{})
	s.awaitRevision(1)
	s.setSpec(values{"hook": true})
	s.awaitCondition(releaseFailed, "UpgradeError", "migrate")
	s.uninstall()
}

func TestCRDs(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	group := s.Namespace + ".example.com"
	crd := func(kind, plural string) string {
		return `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ` + plural + "." + group + `}
spec:
  group: ` + group + `
  scope: Namespaced
  names: {kind: ` + kind + `, plural: ` + plural + `}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`
	}
	writeFiles(t, s.dir, files{
		"chart/crds/a.yaml":      crd("Apple", "apples"),
		"chart/templates/b.yaml": crd("Berry", "berries"),
		"chart/templates/fruit.yaml": `
{{- if .Capabilities.APIVersions.Has "` + group + `/v1/Apple" }}
{apiVersion: ` + group + `/v1, kind: Apple, metadata: {name: web}}
---
{{- end }}
{apiVersion: ` + group + `/v1, kind: Berry, metadata: {name: web}}`,
	})
	s.install(nil)
	s.await(schema.GroupVersionKind{Group: group, Version: "v1", Kind: "Apple"}, "web")
	s.await(schema.GroupVersionKind{Group: group, Version: "v1", Kind: "Berry"}, "web")

	// An upgrade takes from the crds folder only what it would fail without.
	writeFiles(t, s.dir, files{
		"chart/crds/more.yaml":        crd("Cherry", "cherries") + "---" + crd("Date", "dates"),
		"chart/templates/cherry.yaml": "{apiVersion: " + group + "/v1, kind: Cherry, metadata: {name: web}}",
	})
	s.restart()
	s.awaitRevision(2)
	equal(t, "a CRD that nothing needs", s.find(crdKind.WithVersion("v1"), "dates."+group), nil)
	s.uninstall()
	s.await(crdKind.WithVersion("v1"), "apples."+group)
	s.awaitGone(crdKind.WithVersion("v1"), "berries."+group)
}

func TestUninstall(t *testing.T) {
	t.Parallel()
	t.Run("waits if asked to, and keeps what is marked", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, plus(webChart, files{"templates/kept.yaml": `
{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, annotations: {helm.sh/resource-policy: keep}}}`}))
		s.cr.SetAnnotations(files{uninstallWaitAnnotation: "true"})
		s.install(nil)
		config := s.find(configMaps, "web")
		s.edit(config, func(c *untyped) { c.SetFinalizers([]string{"example.com/hold"}) })
		must(t, s.Client.Delete(t.Context(), s.cr))
		s.awaitCondition(deployedType, "False UninstallSuccessful", "ConfigMap "+s.Namespace+"/web to be deleted")
		s.edit(config, func(c *untyped) { c.SetFinalizers(nil) })
		s.awaitGone(s.cr.GroupVersionKind(), "web")
		equal(t, "the kept object's owners", s.await(configMaps, "kept").GetOwnerReferences(), nil)
	})
	t.Run("writes status, and leaves others' finalizers", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, webChart)
		s.cr.SetFinalizers([]string{legacyFinalizer, "example.com/hold", finalizer})
		s.install(nil)
		must(t, s.Client.Delete(t.Context(), s.cr))
		s.awaitField(s.cr.GroupVersionKind(), "web", "metadata.finalizers", "[example.com/hold]")
		s.awaitCondition(deployedType, "False UninstallSuccessful")
		equal(t, "deployedRelease", field(s.stored(), "status.deployedRelease"), "<nil>")
	})
	t.Run("shows a failed hook and runs it again", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, plus(webChart, files{"templates/hook.yaml": jobHook("drain", "helm.sh/hook: pre-delete")}))
		s.install(nil)
		retry := s.PauseResponse(trucetest.Match{Verbs: trucetest.Create, Resource: "jobs", Nth: 2})
		must(t, s.Client.Delete(t.Context(), s.cr))
		s.finishJob("drain", false)
		retry.Wait()
		s.awaitCondition(releaseFailed, "UninstallError", "pre-delete hook")
		s.await(configMaps, "web")
		retry.Open()
		s.finishJob("drain", true)
		s.awaitGone(s.cr.GroupVersionKind(), "web")
		equal(t, "the hook", s.find(jobs, "drain"), nil)
	})
	t.Run("deletes in Helm's order, and goes on past a failed post-delete hook", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, plus(webChart, files{
			"templates/hook.yaml": jobHook("sweep", "helm.sh/hook: post-delete"),
			"templates/more.yaml": `
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}
---
{apiVersion: test.example.com/v1, kind: Widget, metadata: {name: web}}`,
		}))
		s.install(nil)
		must(t, s.Client.Delete(t.Context(), s.cr))
		s.finishJob("sweep", false)
		s.awaitGone(s.cr.GroupVersionKind(), "web")
		s.awaitEvent("post-delete hook Job")
		order := regexp.MustCompile(`services|deployments|configmaps|widgets`).FindAllString(fmt.Sprint(s.Requests(trucetest.Match{Verbs: trucetest.Delete})), -1)
		equal(t, "deletions", order, []string{"services", "deployments", "configmaps", "widgets"})
	})
	t.Run("finds objects elsewhere when the namespace has taken the release", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, farChart)
		far := s.NewNamespace()
		s.install(values{"far": far})
		s.Stop()
		must(t, s.Client.Delete(t.Context(), s.find(corev1.SchemeGroupVersion.WithKind("Namespace"), s.Namespace)))
		must(t, s.Client.Delete(t.Context(), s.find(secretKind, "sh.helm.release.v1.web.v1")))
		must(t, s.Client.Delete(t.Context(), s.cr))
		s.restart()
		s.awaitGone(s.cr.GroupVersionKind(), "web")
		equal(t, "objects elsewhere", []*untyped{s.find(configMaps, far+"/far"), s.find(clusterRoles, s.Namespace)}, []*untyped{nil, nil})
	})
}
