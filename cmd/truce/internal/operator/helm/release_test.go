package helm

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/cmd/truce/internal/operator/operatortest"
	"github.com/truce-k8s/truce/trucetest"
)

func TestLifeOfARelease(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, files{"templates/service.yaml": `
{{- if .Values.extra }}
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}
{{- end }}`}), "maxHistory: 2")
	firstWrite := s.PauseRequest(trucetest.Match{Verbs: trucetest.Writes, Nth: 2})
	s.start()
	s.create(nil)
	firstWrite.Wait()
	equal(t, "finalizers before anything is installed", s.stored().GetFinalizers(), []string{finalizer})
	firstWrite.Open()

	s.awaitCondition(deployedType, "True InstallSuccessful: The site is blue.")
	s.awaitCondition(initialized, "True")
	config := s.find(configMaps, "web")
	equal(t, "labels", config.GetLabels(), files{"app.kubernetes.io/managed-by": "Helm", "helm.sdk.operatorframework.io/chart": "web"})
	equal(t, "annotations", config.GetAnnotations(), files{"meta.helm.sh/release-name": "web", "meta.helm.sh/release-namespace": s.Namespace})
	owners := []metav1.OwnerReference{*metav1.NewControllerRef(s.cr, s.cr.GroupVersionKind())}
	equal(t, "owners", config.GetOwnerReferences(), owners)
	equal(t, "the release's owners", s.find(secretKind, "sh.helm.release.v1.web.v1").GetOwnerReferences(), owners)
	if manifest := field(s.stored(), "status.deployedRelease.manifest"); !strings.Contains(manifest, "# Source: web/templates/config.yaml\napiVersion: v1") {
		t.Errorf("the manifest in status is:\n%s", manifest)
	}

	s.setSpec(values{"color": "red", "extra": "x"})
	s.awaitCondition(deployedType, "True UpgradeSuccessful: The site is red.")
	s.await(services, "web")
	s.setSpec(values{"color": "blue"})
	s.awaitRevision(3)
	s.wantRevisions("2 superseded", "3 deployed")
	equal(t, "data", field(s.find(configMaps, "web"), "data"), "map[color:blue]")
	equal(t, "the dropped Service", s.find(services, "web"), nil)

	s.uninstall()
	s.wantRevisions()
	equal(t, "objects", []*untyped{s.find(configMaps, "web"), s.find(deployments, "web")}, []*untyped{nil, nil})
	s.NoErrors()
}

func TestRivalAnnotationsBeforeEveryWriteCauseNoError(t *testing.T) {
	t.Parallel()
	s := newSite(t, webChart)
	for _, subresource := range []string{trucetest.NoSubresource, "status"} {
		n := 0
		s.Before(trucetest.Match{Verbs: trucetest.Writes, Resource: "sites", Subresource: subresource, Times: 3}, func() error {
			n++
			return trucetest.Edit(s.Env, s.cr, func(cr *untyped) { cr.SetAnnotations(files{"seen": fmt.Sprint(subresource, n)}) })
		})
	}
	s.create(nil)
	s.start()
	s.awaitRevision(1)
	s.wantRevisions("1 deployed")
	equal(t, "creations of the Deployment", s.Count(trucetest.Match{Verbs: trucetest.Create, Resource: "deployments"}), 1)
	s.NoErrors()
}

func TestIdlePassesSendNoRequest(t *testing.T) {
	t.Parallel()
	s := newSite(t, webChart, "reconcilePeriod: 20ms")
	s.install(nil)
	s.awaitPass()
	s.GoesQuiet()
	s.ResetRequests()
	s.awaitPass()
	s.GoesQuiet()
	equal(t, "requests besides status writes", s.Count(traffic)-s.Count(trucetest.Match{Subresource: "status"}), 0)
}

func TestReadyFollowsWorkloadsAndOtherStatusSurvives(t *testing.T) {
	t.Parallel()
	s := newSite(t, webChart)
	s.create(nil)
	foreign := values{"type": "Billed", "status": "True", "plan": "gold"}
	must(t, trucetest.EditStatus(s.Env, s.cr, func(cr *untyped) { cr.Object["status"] = values{"url": "x", "conditions": []any{foreign}} }))
	s.start()
	s.awaitCondition(ready, "False Progressing", "Deployment "+s.Namespace+"/web")

	setStatus := func(conditions ...any) {
		must(t, trucetest.EditStatus(s.Env, s.find(deployments, "web"), func(d *untyped) {
			one := int64(1)
			d.Object["status"] = values{"observedGeneration": d.GetGeneration(), "replicas": one, "updatedReplicas": one, "readyReplicas": one, "availableReplicas": one, "conditions": conditions}
		}))
	}
	setStatus(values{"type": "Available", "status": "True"}, values{"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"})
	s.awaitCondition(ready, "True")
	setStatus(values{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"})
	s.awaitCondition(ready, "False ObjectFailed", "deadline")
	equal(t, "the other writer's field", field(s.stored(), "status.url"), "x")
	equal(t, "the other writer's condition", operator.StatusOf(s.stored()).Condition("Billed"), foreign)
}

var randomChart = files{"templates/secret.yaml": `
apiVersion: v1
kind: Secret
metadata:
  name: web
  annotations: {day: {{ now | date "2006-01-02" | quote }}, coin: {{ randInt 0 2 | quote }}}
stringData:
  password: {{ randAlphaNum 16 | quote }}
  id: {{ uuidv4 }}
`}

func TestRandomValuesCauseNoUpgrade(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(randomChart, files{"templates/ca.yaml": `
{apiVersion: v1, kind: Secret, metadata: {name: ca}, data: {crt: {{ (genCA "web" 1).Cert | b64enc | quote }}}}`}), "dryRunOption: server")
	s.install(nil)
	before := s.find(secretKind, "web")
	s.restart()
	s.awaitPass()
	s.wantRevisions("1 deployed")
	equal(t, "the Secret", s.find(secretKind, "web"), before)
}

func TestChangedInputsUpgrade(t *testing.T) {
	t.Parallel()
	s := newSite(t, webChart, "reconcilePeriod: 100ms", "overrideValues: {color: green}")
	s.install(values{"color": "red"})
	s.awaitField(configMaps, "web", "data.color", "green")
	s.awaitEvent(`Warning OverrideValuesInUse from site-controller: Chart value "color" overridden to "green"`)

	writeFiles(t, s.dir, files{"chart/templates/NOTES.txt": "Another chart."})
	s.awaitCondition(deployedType, "UpgradeSuccessful: Another chart.")

	loaded, err := loader.Load(filepath.Join(s.dir, "chart"))
	must(t, err)
	_, err = chartutil.Save(loaded, s.dir)
	must(t, err)
	s.writeWatches("web-1.0.0.tgz", "overrideValues: {color: purple}")
	s.helm.SuppressOverrideValues = true
	s.restart()
	s.awaitField(configMaps, "web", "data.color", "purple")
	s.awaitEvent(`overridden to "****"`)
}

// rewriteVersion makes the server seem to be another version.
type rewriteVersion struct {
	http.RoundTripper
	version func() string
}

func (r rewriteVersion) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Path != "/version" {
		return r.RoundTripper.RoundTrip(request)
	}
	recorder := httptest.NewRecorder()
	recorder.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(recorder, `{"gitVersion": %q}`, r.version())
	return recorder.Result(), nil
}

func TestANewServerVersionUpgradesChartsThatShowIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(randomChart, files{"templates/version.yaml": `
{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {new: "{{ semverCompare ">=1.40.0-0" .Capabilities.KubeVersion.Version }}"}}`}))
	var version atomic.Pointer[string]
	version.Store(new("v1.38.0"))
	asked := make(chan string, 100)
	s.Config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return rewriteVersion{next, func() string { v := *version.Load(); asked <- v; return v }}
	})
	s.install(nil)
	upgradeServer := func(to string) {
		version.Store(&to)
		s.Events("secrets").Cut()
		for v := ""; v != to; {
			select {
			case v = <-asked:
			case <-time.After(s.Timeout):
				t.Fatal("the operator did not ask for the version after its watch was cut")
			}
		}
	}
	upgradeServer("v1.39.0")
	s.awaitPass()
	s.wantRevisions("1 deployed")
	upgradeServer("v1.40.0")
	s.awaitField(configMaps, "web", "data.new", "true")
	s.wantRevisions("1 superseded", "2 deployed")
}

func TestLookup(t *testing.T) {
	t.Parallel()
	chart := files{"templates/copy.yaml": `
apiVersion: v1
kind: ConfigMap
metadata: {name: copy}
data:
  value: {{ (lookup "v1" "ConfigMap" .Release.Namespace "source").data.value | quote }}
  absent: {{ and (empty (lookup "v1" "ConfigMap" .Release.Namespace "absent")) (empty (lookup "v1" "ConfigMap" "" "source")) | quote }}
  listed: {{ gt (len (lookup "v1" "ConfigMap" .Release.Namespace "").items) 0 | quote }}
`}
	begin := func(t *testing.T, keys ...string) *site {
		t.Parallel()
		s := newSite(t, chart, append(keys, "reconcilePeriod: 50ms")...)
		s.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "source"}, Data: files{"value": "one"}})
		s.install(nil)
		s.awaitField(configMaps, "copy", "data", "map[absent:true listed:true value:one]")
		s.edit(s.find(configMaps, "source"), func(c *untyped) { c.Object["data"] = values{"value": "two"} })
		return s
	}
	t.Run("is evaluated again at the next upgrade", func(t *testing.T) {
		s := begin(t)
		s.setSpec(values{"other": true})
		s.awaitField(configMaps, "copy", "data.value", "two")
	})
	t.Run("is evaluated every period under dryRunOption server", func(t *testing.T) {
		s := begin(t, "dryRunOption: server")
		s.awaitField(configMaps, "copy", "data.value", "two")
		s.awaitPass()
		s.wantRevisions("1 superseded", "2 deployed")
	})
}

func TestARejectedUpgradeChangesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, webChart)
	s.install(nil)
	config := s.find(configMaps, "web")
	for spec, cause := range map[any]string{int64(-1): "spec.replicas: Invalid value: -1", "many": "cannot unmarshal string"} {
		s.setSpec(values{"replicas": spec, "color": "red"})
		s.awaitCondition(releaseFailed, "True UpgradeError", cause)
	}
	s.awaitCondition(ready, "False UpgradeError")
	equal(t, "Deployed", operator.StatusOf(s.stored()).Condition(deployedType)["message"], "The site is blue.")
	equal(t, "the ConfigMap", s.find(configMaps, "web"), config)
	s.wantRevisions("1 deployed")

	// The deployed revision is still looked after.
	must(t, s.Client.Delete(t.Context(), config))
	s.awaitField(configMaps, "web", "data.color", "blue")

	s.setSpec(values{})
	s.awaitCondition(releaseFailed)
	s.wantRevisions("1 deployed")
}

func TestAnUpgradeCanMoveANodePortBetweenServices(t *testing.T) {
	t.Parallel()
	s := newSite(t, files{"templates/services.yaml": `
{{- range $name, $port := .Values.ports }}
---
{apiVersion: v1, kind: Service, metadata: {name: {{ $name }}}, spec: {type: NodePort, ports: [{port: 80, nodePort: {{ $port }}}]}}
{{- end }}`})
	// The server hands out ports this low only when no other is left.
	s.install(values{"ports": values{"a": int64(30001), "b": int64(30002)}})
	s.setSpec(values{"ports": values{"a": int64(30003), "b": int64(30001)}})
	s.awaitRevision(2)
	s.uninstall()
}

// denyPatches has an admission policy find the patches of the ConfigMap web invalid if they meet
// a condition. That must hold for a dry run which sets data.color to "denied".
func (s *site) denyPatches(condition string) {
	s.t.Helper()
	objects, err := parseManifest(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [UPDATE]}]
  validations: [{expression: "!(%[2]s)"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}`, s.Namespace, condition), 0)
	must(s.t, err)
	for _, o := range objects {
		s.Create(o.content())
	}
	s.Eventually(func() error {
		patch := client.RawPatch(types.MergePatchType, []byte(`{"data": {"color": "denied"}}`))
		if err := s.Client.Patch(s.t.Context(), s.find(configMaps, "web"), patch, client.DryRunAll); !apierrors.IsInvalid(err) {
			return fmt.Errorf("the policy is not in force: %w", err)
		}
		return nil
	})
}

func TestAdmissionHasNoSayInTheDryRun(t *testing.T) {
	t.Parallel()
	s := newSite(t, webChart)
	s.install(nil)
	s.denyPatches("request.dryRun") // As does one that needs an earlier object of the same upgrade.
	s.setSpec(values{"color": "red"})
	s.awaitRevision(2)
}

func TestADenialIsARejectionWhateverItsCode(t *testing.T) {
	for _, code := range []int32{http.StatusUnauthorized, http.StatusConflict, http.StatusServiceUnavailable} {
		for message, want := range map[string]bool{`admission webhook "quota.example.com" denied the request: no`: true, "try again": false} {
			err := writeError("patching", target{}, &apierrors.StatusError{ErrStatus: metav1.Status{Code: code, Message: message}})
			equal(t, fmt.Sprint("whether ", code, " ", message, " is a rejection"), isRejection(err), want)
		}
	}
}

const badService = `
{{- if .Values.port }}
{apiVersion: v1, kind: ServiceAccount, metadata: {name: web}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: {{ .Values.port }}}]}}
{{- end }}`

func TestAFailingUpgradeIsRolledBackAndRetriedUnderOneNumber(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, files{"templates/service.yaml": badService}))
	s.install(nil)
	third := s.PauseRequest(trucetest.Match{Verbs: trucetest.Create, Resource: "services", Nth: 3})
	s.setSpec(values{"port": int64(99999), "color": "red", "extra": "x"})
	s.awaitCondition(releaseFailed, "UpgradeError", "Invalid value: 99999")
	third.Wait()
	s.wantRevisions("1 deployed", "2 pending-upgrade")
	third.Open()
	s.wantRevisions("1 deployed", "2 failed")
	s.awaitField(configMaps, "web", "data", "map[color:blue]")
	s.awaitGone(corev1.SchemeGroupVersion.WithKind("ServiceAccount"), "web")

	s.setSpec(values{"port": int64(80)})
	s.awaitRevision(2)
	s.awaitCondition(releaseFailed)
	s.wantRevisions("1 superseded", "2 deployed")
}

func TestBackoffDoublesUntilTheInputsChange(t *testing.T) {
	var b backoff
	var delays []time.Duration
	for range 12 {
		b.fail("a", errNotOurs, firstRetry)
		delays = append(delays, b.delay)
	}
	equal(t, "delays", []time.Duration{delays[0], delays[1], delays[2], delays[11]}, []time.Duration{500 * time.Millisecond, time.Second, 2 * time.Second, 5 * time.Minute})
	equal(t, "holds", []bool{b.holds("a"), b.holds("b")}, []bool{true, false})
	b.fail("b", errNotOurs, firstRetry)
	equal(t, "the delay for new inputs", b.delay, firstRetry)
}

func TestAFailedInstallKeepsItsPasswordAndLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(randomChart, files{"templates/service.yaml": badService}))
	s.start()
	s.create(values{"port": int64(99999)})
	s.awaitCondition(releaseFailed, "InstallError", "Invalid value: 99999")
	first := field(s.find(secretKind, "web"), "data")
	retry := s.PauseRequest(trucetest.Match{Verbs: trucetest.Create, Resource: "services"})
	retry.Wait()
	equal(t, "the password after a retry", field(s.find(secretKind, "web"), "data"), first)
	retry.Open()

	s.setSpec(values{})
	s.awaitRevision(1)
	equal(t, "an object of the failed attempt", s.find(corev1.SchemeGroupVersion.WithKind("ServiceAccount"), "web"), nil)
}

func TestAServerErrorIsRetriedWithNoRollback(t *testing.T) {
	t.Parallel()
	s := newSite(t, webChart)
	s.install(nil)
	outage := s.FailRequest(trucetest.Match{Verbs: trucetest.Patch, Resource: "deployments", Times: trucetest.Forever}, http.StatusServiceUnavailable)
	s.setSpec(values{"color": "red", "replicas": int64(2)})
	s.awaitCondition(releaseFailed, "UpgradeError")
	s.wantRevisions("1 deployed", "2 pending-upgrade")
	equal(t, "the color", field(s.find(configMaps, "web"), "data.color"), "red")
	outage.Remove()
	s.awaitRevision(2)
}

func TestAPermanent500RollsBackAndDriftIsStillRepaired(t *testing.T) {
	t.Parallel()
	s := newSite(t, webChart)
	s.install(nil)
	s.FailRequest(trucetest.Match{Verbs: trucetest.Patch, Resource: "deployments", Times: trucetest.Forever}, http.StatusInternalServerError)
	s.setSpec(values{"color": "red", "replicas": int64(2)})
	s.wantRevisions("1 deployed", "2 failed")
	must(t, s.Client.Delete(t.Context(), s.find(configMaps, "web")))
	s.awaitField(configMaps, "web", "data.color", "blue")
}

func TestAnUpgradeIsFinishedBeforeTheNextSoThatItsFieldsAreDropped(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, files{"templates/hook.yaml": `{{ if .Values.extra }}` + jobHook("verify", "helm.sh/hook: post-upgrade") + `{{ end }}`}))
	s.install(nil)
	s.setSpec(values{"extra": "x"})
	s.await(jobs, "verify")
	s.setSpec(values{"color": "red"})
	s.awaitCondition(ready, "post-upgrade hook")
	s.finishJob("verify", true)
	s.awaitRevision(3)
	equal(t, "data", field(s.find(configMaps, "web"), "data"), "map[color:red]")
}

func TestACorrectedInstallPassesAnImmutableFieldAndKeepsVolumes(t *testing.T) {
	t.Parallel()
	s := newSite(t, files{"templates/service.yaml": badService, "templates/all.yaml": `
{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, immutable: true, data: {port: "{{ .Values.port }}"}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, labels: {"port-{{ .Values.port }}": open}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`})
	s.start()
	s.create(values{"port": int64(99999)})
	s.awaitCondition(releaseFailed, "InstallError")
	claim := s.await(claims, "data")
	s.setSpec(values{"port": int64(80)})
	s.awaitRevision(1)
	equal(t, "the immutable ConfigMap", field(s.find(configMaps, "web"), "data.port"), "80")
	now := s.find(claims, "data")
	equal(t, "the claim", []string{string(now.GetUID()), now.GetLabels()["port-80"], now.GetLabels()["port-99999"]}, []string{string(claim.GetUID()), "open", ""})
}

func TestAnUnrelatedCRDUpgradesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(randomChart, files{
		"templates/kept.yaml": `
{apiVersion: v1, kind: Secret, metadata: {name: kept}, data: {key: {{ dig "data" "key" (randAlphaNum 12 | b64enc) (lookup "v1" "Secret" .Release.Namespace "kept") }}}}`,
		"templates/sum.yaml": `
apiVersion: v1
kind: ConfigMap
metadata: {name: web}
data:
  sum: {{ include "web/templates/kept.yaml" . | sha256sum | quote }}
  related: {{ .Capabilities.APIVersions.Has (print .Release.Namespace ".example.com/v1/Related") | quote }}`,
	}))
	s.install(nil)
	addCRD := func(kind string) {
		gvk := schema.GroupVersionKind{Group: s.Namespace + ".example.com", Version: "v1", Kind: kind}
		must(t, s.Client.Create(t.Context(), operatortest.CRD(gvk, "Namespaced")))
		s.Eventually(func() error { _, err := s.Client.RESTMapper().RESTMapping(gvk.GroupKind(), "v1"); return err })
		s.restart()
		s.awaitPass()
	}
	addCRD("Unrelated")
	s.wantRevisions("1 deployed")
	addCRD("Related")
	s.awaitField(configMaps, "web", "data.related", "true")
}

func TestForce(t *testing.T) {
	t.Parallel()
	t.Run("upgrade-force replaces objects", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, webChart)
		s.cr.SetAnnotations(files{upgradeForceAnnotation: "true"})
		s.install(nil)
		s.edit(s.find(configMaps, "web"), func(c *untyped) { c.Object["data"] = values{"color": "blue", "foreign": "x"} })
		s.setSpec(values{"color": "red", "extra": "x"})
		s.awaitField(configMaps, "web", "data", "map[color:red extra:x]")
		s.awaitRevision(2)

		s.annotate(upgradeForceAnnotation, "perhaps")
		s.setSpec(values{"color": "blue"})
		s.awaitField(configMaps, "web", "data", "map[color:blue]")
	})
	chart := plus(webChart, files{
		"templates/deployment.yaml": strings.Replace(webChart["templates/deployment.yaml"], "spec:\n", "spec:\n  minReadySeconds: {{ .Values.wait }}\n", 1),
		"templates/hook.yaml":       jobHook("verify", "helm.sh/hook: post-upgrade"),
	})
	for force, want := range (files{"true": "100", "false": "1"}) {
		t.Run("rollback-force "+force, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, chart)
			s.cr.SetAnnotations(files{rollbackForceAnnotation: force})
			s.install(values{"wait": int64(100)})
			s.setSpec(values{"wait": int64(1)})
			s.awaitCondition(ready, "post-upgrade hook")
			// No patch removes this, and minReadySeconds must stay below it.
			s.mergePatch(s.find(deployments, "web"), "rival", `{"spec": {"progressDeadlineSeconds": 10}}`)
			failed := s.PauseResponse(trucetest.Match{Verbs: trucetest.Update, Resource: "secrets", Nth: 3})
			s.finishJob("verify", false)
			failed.Wait()
			s.wantRevisions("1 deployed", "2 failed")
			equal(t, "minReadySeconds", field(s.find(deployments, "web"), "spec.minReadySeconds"), want)
		})
	}
}

func TestPause(t *testing.T) {
	t.Parallel()
	s := newSite(t, webChart)
	s.install(nil)
	s.annotate(operator.Prefix+"paused", "true")
	s.awaitCondition("Paused", "True")
	s.ResetRequests()
	s.edit(s.find(deployments, "web"), func(d *untyped) { must(t, unstructured.SetNestedField(d.Object, int64(0), "spec", "replicas")) })
	s.setSpec(values{"color": "red"})
	s.awaitField(s.cr.GroupVersionKind(), "web", "metadata.generation", "2")
	s.GoesQuiet()
	equal(t, "writes besides status", s.Count(trucetest.Match{Verbs: trucetest.Writes, Subresource: trucetest.NoSubresource}), 0)

	s.annotate(operator.Prefix+"paused", "false")
	s.awaitCondition("Paused")
	s.awaitField(deployments, "web", "spec.replicas", "1")
	s.annotate(operator.Prefix+"paused", "true")
	s.uninstall()
}

func TestMistakesInAResourceAreShownAndDoNotBlockItsDeletion(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		spoil           func(*site)
		condition, want string
	}{
		"a bad period":       {func(s *site) { s.cr.SetAnnotations(files{periodAnnotation: "soon"}) }, irreconcilable, `"soon" is not a duration`},
		"a spec of text":     {func(s *site) { s.cr.Object["spec"] = "red" }, irreconcilable, "spec must be a map"},
		"a long name":        {func(s *site) { s.cr.SetName(strings.Repeat("w", 70)) }, irreconcilable, "53 characters"},
		"another namespace":  {func(s *site) { s.cr.SetAnnotations(files{targetAnnotation: "kube-system"}) }, irreconcilable, "its own namespace"},
		"a value that fails": {func(s *site) { s.cr.Object["spec"] = values{"replicas": "[\x1b[2J"} }, releaseFailed, "web/templates/deployment.yaml"},
		"someone else's object": {func(s *site) {
			s.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "web"}})
		}, releaseFailed, "exists and is not part of this release"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, webChart)
			test.spoil(s)
			s.start()
			s.create(nil)
			s.awaitCondition(test.condition, "True", test.want)
			s.wantRevisions()
			s.uninstall()
			equal(t, "writes of ConfigMaps", s.Requests(trucetest.Match{Verbs: trucetest.Writes, Resource: "configmaps"}), nil)
		})
	}
}

func TestClusterScopedResource(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	target := s.Namespace + "-new"
	s.options.Namespaces = append(s.options.Namespaces, target)
	s.start()
	s.create(nil)
	s.awaitCondition(irreconcilable, "needs a namespace")

	object := target + "/" + s.cr.GetName()
	s.annotate(targetAnnotation, target)
	s.awaitRevision(1)
	config := s.find(configMaps, object)
	equal(t, "the owner", config.GetOwnerReferences()[0].UID, s.cr.GetUID())
	must(t, s.Client.Delete(t.Context(), config))
	s.await(configMaps, object)

	s.annotate(targetAnnotation, s.Namespace)
	s.awaitCondition(irreconcilable, "cannot move")
	s.restart()
	s.uninstall()
	equal(t, "the ConfigMap", s.find(configMaps, object), nil)
	equal(t, "the release", s.find(secretKind, target+"/sh.helm.release.v1."+s.cr.GetName()+".v1"), nil)
}

func TestSecretsStayOutOfStatusLogsAndEvents(t *testing.T) {
	t.Setenv("TEST_LICENCE", "from-the-environment")
	s := newSite(t, files{
		"templates/NOTES.txt": `Log in with {{ .Values.word }} or {{ dig "data" "pin" "" (lookup "v1" "Secret" .Release.Namespace "other") | b64dec }}.`,
		"templates/all.yaml": `
{{- if .Values.password }}{{ fail (print "too weak: " .Values.password) }}{{ end }}
apiVersion: v1
kind: Secret
metadata: {name: web}
data: {word: {{ .Values.word | default "" | b64enc | quote }}}
stringData: {licence: {{ .Values.licence | quote }}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: web
  {{- if .Values.label }}
  labels: {word: {{ .Values.word | quote }}}
  {{- end }}
data: {url: "db://user:{{ .Values.word }}@host"}
`}, "overrideValues: {licence: $TEST_LICENCE}")
	s.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "other"}, StringData: files{"pin": "looked-up-pin"}})
	var shown []string
	look := func() { shown = append(shown, field(s.stored(), "status")) }

	s.install(values{"word": "open sesame!"})
	s.restart()
	s.awaitPass()
	s.awaitCondition(deployedType, "Log in with (hidden) or (hidden).")
	look()
	s.setSpec(values{"word": "open sesame!", "label": true})
	s.awaitCondition(releaseFailed, `Invalid value: "(hidden)"`)
	s.awaitEvent("Warning UpgradeError")
	look()
	s.setSpec(values{"word": "open sesame!", "password": "hunter22"})
	s.awaitCondition(irreconcilable, "too weak: (hidden)")
	s.awaitEvent("too weak")
	look()
	s.setSpec(values{"word": "open sesame!"})
	s.awaitCondition(irreconcilable)
	s.edit(s.find(configMaps, "web"), func(c *untyped) { c.Object["data"], c.Object["immutable"] = values{"url": "x"}, true })
	s.awaitCondition(irreconcilable, "True ReconcileError", "immutable")
	look()

	all := strings.Join(append(append(shown, s.events()), s.Logged("")...), "\n")
	for _, secret := range []string{"sesame", "b3BlbiBzZXNhbWUh", "looked-up-pin", "hunter22", "from-the-environment"} {
		if at := strings.Index(all, secret); at >= 0 {
			t.Errorf("%q is shown: %s", secret, all[max(0, at-300):at+len(secret)])
		}
	}
	if !strings.Contains(all, "db://user:(hidden)@host") {
		t.Errorf("the manifest in status has lost more than the secret:\n%s", shown[0])
	}
}

func TestAnOverriddenCredentialStaysOutOfStatus(t *testing.T) {
	t.Parallel()
	s := newSite(t, files{
		"templates/NOTES.txt": `Log in to {{ .Values.db.host }} with {{ .Values.db.password }}.`,
		"templates/map.yaml":  `{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {db: {{ toJson .Values.db | quote }}}}`,
	}, "overrideValues: {db.password: 'Tt8&Yy', db.host: db.example}")
	s.install(nil)
	s.awaitCondition(deployedType, "Log in to db.example with (hidden).")
	if status := field(s.stored(), "status"); strings.Contains(status, "Tt8") {
		t.Errorf("status shows the password: %s", status)
	}
}

func TestAnErrorDoesNotQuoteTheWholeSecret(t *testing.T) {
	t.Parallel()
	s := newSite(t, files{"templates/secret.yaml": `{apiVersion: v1, kind: Secret, metadata: {name: web}, stringData: {pin: {{ .Values.pin }}}}`})
	s.install(values{"pin": "none"})
	s.mergePatch(s.find(secretKind, "web"), "issuer", `{"data": {"tls.key": "cHJpdmF0ZS1rZXkh"}}`)
	s.setSpec(values{"pin": "902817"}) // The template forgets to quote it.
	s.awaitCondition(releaseFailed, "cannot unmarshal number")
	s.awaitEvent("Warning UpgradeError")
	all := field(s.stored(), "status") + s.events() + strings.Join(s.Logged(""), "\n")
	for _, secret := range []string{"cHJpdmF0ZS1rZXkh", "902817"} {
		if strings.Contains(all, secret) {
			t.Errorf("%q is shown: %s", secret, all)
		}
	}
}
