package helm

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/trucetest"
)

func (s *site) secretValues(name string) files {
	s.t.Helper()
	decoded := files{}
	for key, value := range s.await(secretKind, name).Object["data"].(values) {
		text, err := base64.StdEncoding.DecodeString(value.(string))
		must(s.t, err)
		decoded[key] = string(text)
	}
	return decoded
}

// The correction adds a call before the others, changes what a password is part of, and gives one value outright.
var generatingChart = files{"templates/service.yaml": badService, "templates/secrets.yaml": `
{{- if .Values.port }}
{{- $added := "" }}{{ if .Values.given }}{{ $added = randAlphaNum 20 }}{{ end }}
{{- $password := randAlphaNum 20 }}
{{- $ca := genCAWithKey "ca" 1 (genPrivateKey "ecdsa") }}
apiVersion: v1
kind: Secret
metadata: {name: db, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}
stringData:
  added: {{ quote $added }}
  password: {{ quote $password }}
  url: db://{{ $password }}@db:{{ .Values.port }}
  given: {{ .Values.given | default (randAlphaNum 20) | quote }}
---
apiVersion: v1
kind: Secret
metadata: {name: keys}
data:
  id: {{ uuidv4 | b64enc }}
  sum: {{ randBytes 8 | sha256sum | b64enc }}
  ca: {{ b64enc $ca.Cert }}
  cert: {{ (genSignedCertWithKey "db" nil nil 1 $ca (genPrivateKey "ecdsa")).Cert | b64enc }}
{{- end }}`}

func TestACorrectionKeepsGeneratedValues(t *testing.T) {
	t.Parallel()
	for revision, name := range map[int]string{1: "of an install", 2: "of an upgrade"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, generatingChart, "maxAttempts: 1")
			if revision == 1 {
				s.start()
				s.create(values{"port": int64(99999)})
			} else {
				s.install(nil)
				s.setSpec(values{"port": int64(99999)})
			}
			s.awaitCondition(releaseFailed, "99999")
			db, keys := s.secretValues("db"), s.secretValues("keys")
			s.restart()
			s.setSpec(values{"port": int64(80), "given": "chosen"})
			s.awaitRevision(revision)

			now := s.secretValues("db")
			if len(now["added"]) != 20 || now["added"] == db["password"] || now["added"] == db["given"] {
				t.Errorf("the added value is %q, after %q", now["added"], db)
			}
			equal(t, "the hook's Secret", now, files{"added": now["added"], "password": db["password"], "url": "db://" + db["password"] + "@db:80", "given": "chosen"})
			equal(t, "the other Secret", s.secretValues("keys"), keys)
			equal(t, "the record of them", field(s.find(secretKind, fmt.Sprint("sh.helm.release.v1.web.v", revision)), "data.generated"), "<nil>")
		})
	}
}

func TestAFailedInstallOfFormat2KeepsItsPassword(t *testing.T) {
	s := newStoredSite(t, format2, "broken")
	before := []files{s.secretValues("broken"), s.secretValues("broken-db")}
	s.setSpec(values{"port": int64(80)})
	s.start()
	s.awaitRevision(1)
	equal(t, "the passwords", []files{s.secretValues("broken"), s.secretValues("broken-db")}, before)
}

func TestPuttingTheSpecBackRestoresTheObjectsOfHooks(t *testing.T) {
	t.Parallel()
	s := newSite(t, files{"templates/service.yaml": badService, "templates/hooks.yaml": `
{{- range $name, $policy := dict "replaced" "before-hook-creation" "patched" "hook-failed" }}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }}, annotations: {helm.sh/hook: "pre-install,pre-upgrade", helm.sh/hook-delete-policy: {{ $policy }}}}
stringData: {{ toJson $.Values.settings }}
{{- end }}
{{- if .Values.migrate }}
---` + jobHook("migrate", `helm.sh/hook: pre-upgrade, helm.sh/hook-weight: "-1"`) + `
{{- end }}`}, "maxAttempts: 1")
	good := values{"host": "good"}
	for name, between := range map[string]func(){
		"at once": func() {},
		// This one has the deployed form of both, and ends before it has written them.
		"after another attempt": func() {
			s.setSpec(values{"settings": good, "migrate": true})
			s.finishJob("migrate", false)
		},
	} {
		if s.cr.GetUID() == "" {
			s.install(values{"settings": good})
		}
		s.setSpec(values{"settings": values{"host": "bad", "extra": "x"}, "port": int64(99999)})
		s.awaitCondition(releaseFailed, "99999")
		between()
		s.setSpec(values{"settings": good})
		s.awaitRevision(1)
		equal(t, name, []files{s.secretValues("replaced"), s.secretValues("patched")}, []files{{"host": "good"}, {"host": "good"}})
	}
	s.wantRevisions("1 deployed")
}

func TestACorrectedInstallDropsWhatItsFailureAddedToAHook(t *testing.T) {
	t.Parallel()
	s := newSite(t, files{"templates/service.yaml": badService, "templates/hook.yaml": `
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, annotations: {helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-failed}}, data: {"port-{{ .Values.port }}": open}}`})
	s.start()
	s.create(values{"port": int64(99999)})
	s.awaitCondition(releaseFailed, "99999")
	s.setSpec(values{"port": int64(80)})
	s.awaitRevision(1)
	equal(t, "the settings", field(s.find(configMaps, "settings"), "data"), "map[port-80:open]")
}

// gauge returns the site's series of a metric.
func (s *site) gauge(name string) string {
	families, err := metrics.Registry.Gather()
	must(s.t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if family.GetName() == name && strings.Contains(fmt.Sprint(series.GetLabel()), `"`+s.Namespace+`"`) {
				return fmt.Sprint(series.GetGauge().GetValue())
			}
		}
	}
	return "absent"
}

func (s *site) awaitGauges(want string) {
	s.t.Helper()
	s.Eventually(func() error {
		if got := "ready " + s.gauge("helm_operator_release_ready") + ", failed " + s.gauge("helm_operator_release_failed"); got != want {
			return fmt.Errorf("the metrics are %s, want %s", got, want)
		}
		return nil
	})
}

func TestAttemptsAreLimitedAndReported(t *testing.T) {
	t.Parallel()
	s := newSite(t, files{"templates/hook.yaml": jobHook("migrate", `helm.sh/hook: "pre-upgrade,pre-delete"`)}, `maxAttempts: "2"`)
	s.install(nil)
	s.awaitEvent("Normal InstallSuccessful from site-controller: Deployed revision 1, of the chart web-1.0.0")
	s.awaitGauges("ready 1, failed 0")
	failed := ""
	nextJob := func() {
		t.Helper()
		s.Eventually(func() error {
			if job := s.find(jobs, "migrate"); job == nil || string(job.GetUID()) == failed {
				return waiting{what: "another Job"}
			}
			return nil
		})
	}
	fail := func() {
		t.Helper()
		nextJob()
		failed = field(s.find(jobs, "migrate"), "metadata.uid")
		s.finishJob("migrate", false)
	}

	s.setSpec(values{"schema": int64(2)})
	fail()
	nextJob()
	s.awaitCondition(ready, "False Progressing")
	s.awaitCondition(releaseFailed)
	s.awaitGauges("ready 0, failed 1")
	fail()
	s.awaitCondition(releaseFailed, "UpgradeError", "BackoffLimitExceeded; that was attempt 2 of 2")
	s.restart()
	s.awaitPass()
	s.awaitCondition(releaseFailed, "UpgradeError", "BackoffLimitExceeded; that was attempt 2 of 2")
	job := s.find(jobs, "migrate")
	equal(t, "the last Job and its time to live", []string{field(job, "metadata.uid"), field(job, "spec.ttlSecondsAfterFinished")}, []string{failed, "<nil>"})

	s.annotate(operator.Prefix+"retry", "1")
	nextJob()
	failed = field(s.find(jobs, "migrate"), "metadata.uid")
	s.finishJob("migrate", true)
	s.awaitEvent("Normal UpgradeSuccessful")
	s.awaitGauges("ready 1, failed 0")

	must(t, s.Client.Delete(t.Context(), s.cr))
	fail()
	fail()
	s.awaitCondition(releaseFailed, "UninstallError", "attempt 2 of 2")
	s.awaitPass()
	s.annotate(operator.Prefix+"retry", "2")
	nextJob()
	s.finishJob("migrate", true)
	s.awaitGauges("ready absent, failed absent")
}

func TestTheLastFailedHookKeepsItsPods(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"before-hook-creation", "hook-failed"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, files{"templates/hook.yaml": jobHook("migrate", "helm.sh/hook: pre-install, helm.sh/hook-delete-policy: "+policy)}, "maxAttempts: 1")
			s.start()
			s.create(nil)
			for attempt := range 2 {
				job := s.await(jobs, "migrate")
				s.put(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: migrate-%d, labels: {batch.kubernetes.io/controller-uid: %s}}, spec: {containers: [{name: main, image: "task:1"}]}}`, attempt, job.GetUID()))
				s.finishJob("migrate", false)
				s.setSpec(values{"attempt": int64(attempt)})
				s.awaitField(jobs, "migrate", "metadata.finalizers", "[orphan]")
				keeper := s.find(jobs, "web-last-failed-hook")
				equal(t, "the Job that takes the Pods", []string{field(keeper, "spec.selector"), field(keeper, "spec.parallelism")}, []string{field(job, "spec.selector"), "0"})
				s.mergePatch(job, "collector", `{"metadata": {"finalizers": null}}`)
			}
			s.finishJob("migrate", true)
			s.awaitRevision(1)
			s.uninstall()
			equal(t, "what is left", s.find(jobs, "web-last-failed-hook"), nil)
		})
	}
}

func TestARunningHookIsWaitedFor(t *testing.T) {
	t.Parallel()
	chart := files{"templates/hook.yaml": `{{ with .Values.hook }}` + jobHook("migrate", "helm.sh/hook: {{ . }}") + `{{ end }}`}
	const wait = "migrate of an earlier attempt; delete it to go on at once"
	t.Run("by a deletion during an upgrade", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, chart)
		s.install(nil)
		s.setSpec(values{"hook": "pre-upgrade"})
		s.await(jobs, "migrate")
		must(t, s.Client.Delete(t.Context(), s.cr))
		s.awaitCondition(ready, wait)
		s.finishJob("migrate", true)
		s.awaitGone(s.cr.GroupVersionKind(), "web")
	})
	t.Run("by a deletion during an install, while it has a ready Pod", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, chart)
		s.start()
		s.create(values{"hook": "pre-install"})
		setReady := func(ready int64) {
			must(t, trucetest.EditStatus(s.Env, s.await(jobs, "migrate"), func(job *untyped) { job.Object["status"] = values{"active": int64(1), "ready": ready} }))
		}
		setReady(1)
		must(t, s.Client.Delete(t.Context(), s.cr))
		s.awaitCondition(ready, wait)
		setReady(0)
		s.awaitGone(s.cr.GroupVersionKind(), "web")
	})
	t.Run("if another program started it, until a user deletes it", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, chart)
		running := s.put(jobHook("migrate", "helm.sh/hook: pre-install"))
		s.start()
		s.create(values{"hook": "pre-install"})
		s.awaitCondition(ready, wait)
		must(t, s.Client.Delete(t.Context(), running, client.PropagationPolicy("Background")))
		s.finishJob("migrate", true)
		s.awaitRevision(1)
	})
	t.Run("however old it is", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, chart)
		s.Config.Wrap(func(next http.RoundTripper) http.RoundTripper { return oldJobs{next} })
		s.install(nil)
		s.setSpec(values{"hook": "post-upgrade"})
		running := s.await(jobs, "migrate")
		s.setSpec(values{"other": true})
		s.awaitCondition(ready, "Waiting for the post-upgrade hook")
		s.awaitPass()
		equal(t, "the Job", field(s.find(jobs, "migrate"), "metadata.uid"), string(running.GetUID()))
	})
}

// oldJobs makes every Job that is read seem to be from the last century.
type oldJobs struct{ http.RoundTripper }

func (o oldJobs) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := o.RoundTripper.RoundTrip(request)
	if err != nil || request.Method != http.MethodGet || !strings.Contains(request.URL.Path, "/jobs/") {
		return response, err
	}
	body, err := io.ReadAll(response.Body)
	err = errors.Join(err, response.Body.Close())
	response.Body = io.NopCloser(bytes.NewReader(bytes.Replace(body, []byte(`"creationTimestamp":"20`), []byte(`"creationTimestamp":"19`), 1)))
	return response, err
}

// The first install is tried without reading the history.
func TestALaggingWatchOfReleasesCausesNoSecondInstall(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, randomChart), "maxHistory: 1")
	s.install(nil)
	s.setSpec(values{"color": "red"})
	s.awaitRevision(2)
	s.wantRevisions("2 deployed")
	s.Stop()
	record, secret := s.find(secretKind, "sh.helm.release.v1.web.v2"), s.find(secretKind, "web")
	must(t, s.Client.Delete(t.Context(), record))
	must(t, trucetest.EditStatus(s.Env, s.cr, func(cr *untyped) { delete(cr.Object, "status") }))

	timeout := s.Timeout
	s.Env = s.Fork()
	s.Timeout = timeout
	check := s.PauseRequest(trucetest.Match{Verbs: trucetest.Get, Resource: "configmaps"})
	s.start()
	check.Wait()
	s.Events("secrets").Hold()
	record.SetResourceVersion("")
	s.Create(record)
	check.Open()
	s.awaitRevision(2)
	s.wantRevisions("2 deployed")
	equal(t, "the Secret", s.find(secretKind, "web"), secret)
}
