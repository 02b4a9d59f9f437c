//go:build external

package helm

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	"helm.sh/helm/v4/pkg/storage"
	"helm.sh/helm/v4/pkg/storage/driver"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/trucetest"
)

// helmCommand returns a command for the site's namespace. program is helm3 or helm4, in PATH.
func (s *site) helmCommand(program string, args ...string) (*exec.Cmd, *bytes.Buffer) {
	s.t.Helper()
	path, err := exec.LookPath(program)
	must(s.t, err)
	kubeconfig := filepath.Join(s.dir, "kubeconfig")
	must(s.t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: s.Config.Host, CertificateAuthorityData: s.Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {ClientCertificateData: s.Config.CertData, ClientKeyData: s.Config.KeyData, Token: s.Config.BearerToken, Impersonate: s.Config.Impersonate.UserName}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test", Namespace: s.Namespace}},
		CurrentContext: "test",
	}, kubeconfig))
	var output bytes.Buffer
	cmd := exec.CommandContext(s.t.Context(), path, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, &output, &output
	cmd.Env = []string{"HOME=" + s.dir, "KUBECONFIG=" + kubeconfig}
	return cmd, &output
}

func (s *site) helm3(args ...string) string {
	s.t.Helper()
	return s.run("helm3", args...)
}

func (s *site) run(program string, args ...string) string {
	s.t.Helper()
	cmd, output := s.helmCommand(program, args...)
	if err := cmd.Run(); err != nil {
		s.t.Fatalf("helm %s: %v\n%s", strings.Join(args, " "), err, output)
	}
	return output.String()
}

// markAsTheOriginal gives Helm's objects the marks and the field manager that operator-sdk would.
func (s *site) markAsTheOriginal(objects ...*untyped) {
	for _, obj := range objects {
		managers := obj.GetManagedFields()
		managers[0].Manager = "helm-operator"
		obj.SetManagedFields(managers)
		obj.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(s.cr, s.cr.GroupVersionKind())})
		obj.SetLabels(with(obj.GetLabels(), files{chartLabel: "web"}))
		must(s.t, s.Client.Update(s.t.Context(), obj, client.FieldOwner("helm-operator")))
	}
}

func TestTakeoverFromHelm3(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(plus(webChart, randomChart), files{
		"charts/sub/Chart.yaml":         "{apiVersion: v2, name: sub, version: 1.0.0}",
		"charts/sub/templates/sub.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: sub}}",
	}))
	s.cr.SetFinalizers([]string{legacyFinalizer})
	s.create(values{"extra": "x"})
	s.helm3("install", "web", "./chart", "--set", "extra=x")
	// The ConfigMap sub is left as older versions leave it, with no marks of theirs.
	s.markAsTheOriginal(s.find(configMaps, "web"), s.find(deployments, "web"), s.find(secretKind, "web"))
	config := s.find(configMaps, "web")
	s.mergePatch(config, "rival", `{"data": {"extra": "drifted"}}`)
	s.mergePatch(config, "Go-http-client", `{"data": {"extra": "x", "of-another-go-program": "y"}}`)
	deployment, secret := s.find(deployments, "web"), s.find(secretKind, "web")
	equal(t, "the field manager", deployment.GetManagedFields()[0].Manager, "helm-operator")

	s.start()
	s.awaitCondition(deployedType, "True InstallSuccessful: The site is blue.")
	s.awaitPass()
	s.wantRevisions("1 deployed")
	equal(t, "the Deployment's generation", s.find(deployments, "web").GetGeneration(), deployment.GetGeneration())
	equal(t, "the Secret", s.find(secretKind, "web"), secret)
	equal(t, "finalizers", s.stored().GetFinalizers(), []string{legacyFinalizer})
	equal(t, "the older object's chart label", s.find(configMaps, "sub").GetLabels()[chartLabel], "web")

	s.setSpec(values{"color": "red"})
	s.awaitRevision(2)
	equal(t, "data", field(s.find(configMaps, "web"), "data"), "map[color:red of-another-go-program:y]")
	if pod := field(s.find(deployments, "web"), "spec.template.spec.containers"); strings.Contains(pod, "EXTRA") || strings.Contains(pod, "sidecar") || strings.Contains(pod, "containerPort") {
		t.Errorf("dropped fields remain: %s", pod)
	}

	for command, want := range (files{
		"list -o json":     `"revision":"2"`,
		"history web":      "superseded",
		"get values web":   "color: red",
		"get manifest web": "# Source: web/charts/sub/templates/sub.yaml",
		"get notes web":    "The site is red.",
		"get all web":      "STATUS: deployed",
	}) {
		if output := s.helm3(strings.Fields(command)...); !strings.Contains(output, want) {
			t.Errorf("helm %s lacks %q:\n%s", command, want, output)
		}
	}
	core, err := corev1client.NewForConfig(s.Config)
	must(t, err)
	stored, err := storage.Init(driver.NewSecrets(core.Secrets(s.Namespace))).Deployed("web")
	must(t, err)
	equal(t, "the status that Helm 4 reads", stored.(*release.Release).Info.Status, common.StatusDeployed)

	s.uninstall()
	equal(t, "objects", []*untyped{s.find(configMaps, "sub"), s.find(deployments, "web")}, []*untyped{nil, nil})
	s.NoErrors()
}

// The original is built on Helm 3, and upgrades when the manifest's text differs.
func TestHelm3CanTakeAReleaseBack(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, files{"templates/text.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: text}\ndata:\n  text: |\n    a line\n\n"}))
	s.install(values{"extra": "x"})
	s.Stop()
	equal(t, "a block of text", field(s.find(configMaps, "text"), "data.text"), "a line\n")
	ours := s.helm3("get", "manifest", "web")
	s.helm3("upgrade", "web", "./chart", "--set", "extra=x")
	equal(t, "Helm 3's manifest", s.helm3("get", "manifest", "web"), ours)
	equal(t, "the Deployment's generation", s.find(deployments, "web").GetGeneration(), 1)
	s.helm3("upgrade", "web", "./chart", "--set", "color=red")
	equal(t, "data", field(s.find(configMaps, "web"), "data"), "map[color:red]")
	s.helm3("uninstall", "web")
	equal(t, "objects", []*untyped{s.find(configMaps, "web"), s.find(deployments, "web")}, []*untyped{nil, nil})
}

// Each release is one that operator-sdk would leave as it is, or upgrade without end.
func TestATakeoverWithTheSameInputsWritesToNoObject(t *testing.T) {
	t.Parallel()
	const generated = `
apiVersion: v1
kind: Secret
metadata: {name: "{{ .Chart.Name }}"}
data:
  password: {{ dig "data" "password" (randAlphaNum 12 | b64enc) (lookup "v1" "Secret" .Release.Namespace .Chart.Name) }}`
	const checksum = `
apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Chart.Name }}-sum"}
data: {sum: {{ include (print .Template.BasePath "/secret.yaml") . | sha256sum | quote }}, day: {{ now | date "2006-01-02" | quote }}}`
	const spellings = `
apiVersion: v1
kind: Secret
metadata: {name: plain, creationTimestamp: null}
stringData: {word: open, empty: null}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, labels: {app.kubernetes.io/managed-by: other}}
spec:
  replicas:
  selector: {matchLabels: {app: db}}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}}]
  template:
    metadata: {labels: {app: db}}
    spec:
      hostNetwork: false
      tolerations: []
      unknown: {field: 1}
      containers: [{name: db, image: "db:1", imagePullPolicy: "", env: [{name: A, value: ""}, {name: B, value: b}, {name: A, value: a}]}]
status: {replicas: 0}`
	for name, test := range map[string]struct {
		chart files
		spec  values
	}{
		"with generated values, also in a subchart": {chart: files{
			"templates/secret.yaml": generated, "templates/sum.yaml": checksum,
			"charts/sub/Chart.yaml":            "{apiVersion: v2, name: sub, version: 1.0.0}",
			"charts/sub/templates/secret.yaml": generated, "charts/sub/templates/sum.yaml": checksum,
		}},
		"with a doubled separator in a subchart": {chart: files{
			"charts/sub/Chart.yaml":            "{apiVersion: v2, name: sub, version: 1.0.0}",
			"charts/sub/templates/secret.yaml": "---\n---" + generated,
		}},
		"with what the server spells another way": {chart: plus(webChart, files{"templates/spellings.yaml": spellings})},
		"with a value that changes no object":     {chart: webChart, spec: values{"unused": true}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, test.chart)
			s.create(test.spec)
			s.helm3("install", "web", "./chart")
			objects, err := parseManifest(s.helm3("get", "manifest", "web"), 1)
			must(t, err)
			for i, o := range objects {
				live := s.find(o.kind, o.name)
				if i == len(objects)-1 {
					live.SetAnnotations(nil) // As when operator-sdk has created it again.
				}
				s.markAsTheOriginal(live)
			}
			if plan := s.plan(); plan.Changes() {
				t.Errorf("the plan is %+v", plan)
			}
			s.start()
			s.awaitRevision(1)
			s.awaitPass()
			s.wantRevisions("1 deployed")
			equal(t, "writes", slices.DeleteFunc(s.Requests(writes), func(request string) bool {
				return strings.Contains(request, "sites") || strings.Contains(request, "selfsubjectaccessreviews") || strings.Contains(request, firstRevision)
			}), []string{})
		})
	}
}

func TestTakeoverUpgradesAChangedSubchartAndKeepsTheReleasesLabels(t *testing.T) {
	t.Parallel()
	const sub = "---\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: sub}, data: {a: %s}}"
	s := newSite(t, files{"charts/sub/Chart.yaml": "{apiVersion: v2, name: sub, version: 1.0.0}", "charts/sub/templates/sub.yaml": fmt.Sprintf(sub, "before")})
	s.helm3("install", "web", "./chart", "--labels", "team=shop")
	writeFiles(t, s.dir, files{"chart/charts/sub/templates/sub.yaml": fmt.Sprintf(sub, "after")})
	s.start()
	s.create(nil)
	s.awaitRevision(2)
	equal(t, "the subchart's object", field(s.find(configMaps, "sub"), "data.a"), "after")
	equal(t, "helm list", s.helm3("list", "--short", "--selector", "team=shop"), "web\n")
}

func TestHelmWorksOnAPausedRelease(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"helm3", "helm4"} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, webChart)
			s.install(values{"color": "red", "extra": "x"})
			s.setSpec(values{"color": "green"})
			s.awaitRevision(2)
			s.annotate(operator.Prefix+"paused", "true")
			s.awaitCondition("Paused", "True")
			s.run(program, "rollback", "web", "1")
			equal(t, "data after the rollback", field(s.find(configMaps, "web"), "data"), "map[color:red extra:x]")
			s.run(program, "upgrade", "web", "./chart", "--set", "color=pink")
			equal(t, "data after the upgrade", field(s.find(configMaps, "web"), "data"), "map[color:pink]")
			s.annotate(operator.Prefix+"paused", "false")
			s.awaitRevision(5)
			equal(t, "data once resumed", field(s.find(configMaps, "web"), "data"), "map[color:green]")
		})
	}
}

func TestHelm4RollsBackToARevisionThatWasStoredByApply(t *testing.T) {
	s := newStoredSite(t, format1, "web")
	s.start()
	s.awaitPass()
	s.annotate(operator.Prefix+"paused", "true")
	s.awaitCondition("Paused", "True")
	s.run("helm4", "rollback", "web", "1", "--server-side=false")
	equal(t, "the color", field(s.find(configMaps, "web"), "data.color"), "blue")
}

func TestTakeoverOfUnfinishedRevisions(t *testing.T) {
	t.Parallel()
	chart := plus(plus(webChart, randomChart), files{"templates/service.yaml": badService})
	// killHelm kills Helm while it waits for Pods that never run, having written every object.
	killHelm := func(s *site, args ...string) {
		cmd, _ := s.helmCommand("helm3", append(args, "--wait")...)
		must(s.t, cmd.Start())
		s.awaitField(deployments, "web", "spec.replicas", "2")
		must(s.t, cmd.Process.Kill())
		_ = cmd.Wait() // It reports the kill.
	}
	for name, test := range map[string]struct {
		leave      func(*site)
		spec       values
		left, want []string
	}{
		"a pending install": {
			func(s *site) { killHelm(s, "install", "web", "./chart", "--set", "replicas=2") },
			values{"replicas": int64(2)}, []string{"1 pending-install"}, []string{"1 deployed"},
		},
		"a pending upgrade to the present spec": {
			func(s *site) {
				s.helm3("install", "web", "./chart")
				killHelm(s, "upgrade", "web", "./chart", "--set", "replicas=2")
			},
			values{"replicas": int64(2)}, []string{"1 deployed", "2 pending-upgrade"}, []string{"1 superseded", "2 deployed"},
		},
		"a failed upgrade to a spec since reverted": {
			func(s *site) {
				s.helm3("install", "web", "./chart")
				secret := s.find(secretKind, "web")
				cmd, _ := s.helmCommand("helm3", "upgrade", "web", "./chart", "--set", "port=99999")
				if cmd.Run() == nil {
					s.t.Fatal("the upgrade did not fail")
				}
				s.edit(secret, func(now *untyped) { now.Object["data"] = secret.Object["data"] }) // The original rolls back.
			},
			nil, []string{"1 deployed", "2 failed"}, []string{"1 deployed"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, chart)
			s.create(test.spec)
			test.leave(s)
			s.wantRevisions(test.left...)
			state := func() string {
				return fmt.Sprint(field(s.find(deployments, "web"), "spec"), field(s.find(secretKind, "web"), "data"))
			}
			before := state()
			s.start()
			s.awaitCondition(deployedType, "True")
			s.wantRevisions(test.want...)
			equal(t, "the Deployment and the password", state(), before)
			equal(t, "an object of the failed revision", s.find(secretKind.GroupVersion().WithKind("ServiceAccount"), "web"), nil)
			equal(t, "finalizers", s.stored().GetFinalizers(), []string{finalizer})
			s.NoErrors()
		})
	}
}

func TestTakeoverAfterAFailedRollback(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, files{"templates/service.yaml": badService}))
	s.helm3("install", "web", "./chart")
	mustFail := func(args ...string) {
		if cmd, _ := s.helmCommand("helm3", args...); cmd.Run() == nil {
			t.Fatalf("helm %s did not fail", args[0])
		}
	}
	mustFail("upgrade", "web", "./chart", "--set", "port=99999,color=red")
	config := s.find(configMaps, "web")
	s.edit(config, func(c *untyped) { c.Object["immutable"] = true })
	mustFail("rollback", "web", "1")
	must(t, s.Client.Delete(t.Context(), config))
	s.wantRevisions("1 deployed", "2 superseded", "3 failed")

	s.create(values{"port": int64(99999), "color": "red"})
	s.start()
	s.awaitCondition(releaseFailed, "UpgradeError", "Invalid value: 99999")
	s.setSpec(values{})
	s.awaitRevision(1)
	s.wantRevisions("1 deployed")
	s.awaitField(configMaps, "web", "data.color", "blue")
}

func TestTakeoverUpgradesWhatDiffersBeyondRandomValues(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, randomChart))
	s.helm3("install", "web", "./chart")
	writeFiles(t, s.dir, files{"chart/values.yaml": "{color: green, replicas: 1}"})
	s.start()
	s.create(nil)
	s.awaitRevision(2)
	equal(t, "the color", field(s.find(configMaps, "web"), "data.color"), "green")
}

func TestAReleaseOfAnotherChartIsLeftAlone(t *testing.T) {
	t.Parallel()
	s := newSite(t, webChart)
	writeFiles(t, filepath.Join(s.dir, "other"), plus(webChart, files{"Chart.yaml": "{apiVersion: v2, name: other, version: 1.0.0}"}))
	s.helm3("install", "web", "./other")
	s.start()
	s.create(values{"color": "red"})
	s.awaitCondition(irreconcilable, "a release of the chart other")
	s.uninstall()
	equal(t, "writes", s.Count(writes)-s.Count(trucetest.Match{Verbs: trucetest.Writes, Resource: "sites"})-s.Count(trucetest.Match{Resource: "events"}), 0)
	color, _, _ := unstructured.NestedString(s.find(configMaps, "web").Object, "data", "color")
	equal(t, "the color", color, "blue")
}

func TestDeletingAResourceThatNeverTookOverLeavesTheRelease(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		spec      values
		condition string
	}{
		"it does not render":         {values{"replicas": "["}, irreconcilable},
		"its dry run fails":          {values{"replicas": int64(-1)}, releaseFailed},
		"its upgrade is rolled back": {values{"color": "red", "port": int64(99999)}, releaseFailed},
		"its upgrade is under way":   {values{"color": "red", "verify": true}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, plus(webChart, files{
				"templates/service.yaml": badService,
				"templates/hook.yaml":    `{{ if .Values.verify }}` + jobHook("verify", "helm.sh/hook: post-upgrade") + `{{ end }}`,
			}), "maxAttempts: 1")
			s.helm3("install", "web", "./chart")
			objects := []*untyped{s.find(configMaps, "web"), s.find(deployments, "web"), s.find(secretKind, firstRevision)}
			s.start()
			s.create(test.spec)
			if test.condition != "" {
				s.awaitCondition(test.condition, "True")
				s.awaitPass()
				s.wantIntact(objects...) // A deletion in the foreground would not wait for the operator.
				s.uninstall()
			} else {
				s.await(jobs, "verify")
				must(t, s.Client.Delete(t.Context(), s.cr))
				s.awaitCondition(ready, "of an earlier attempt")
				s.finishJob("verify", true)
				s.awaitGone(s.cr.GroupVersionKind(), "web")
			}
			s.wantIntact(objects...)
			s.wantRevisions("1 deployed")
			equal(t, "the color", field(s.find(configMaps, "web"), "data.color"), "blue")
		})
	}
}

func TestAnUninstallLeavesAHookThatAReleaseOfHelmsShares(t *testing.T) {
	t.Parallel()
	s := newSite(t, files{"templates/hook.yaml": `{apiVersion: v1, kind: Secret, metadata: {name: pull, annotations: {helm.sh/hook: pre-install}}}`})
	s.helm3("install", "other", "./chart")
	s.install(nil)
	shared := s.find(secretKind, "pull")
	s.uninstall()
	s.wantIntact(shared)
}

func TestAKeptHistoryOutlastsAResourceThatNeverInstalled(t *testing.T) {
	t.Parallel()
	s := newSite(t, plus(webChart, files{"templates/check.yaml": `{{ if .Values.broken }}{{ fail "no such plan" }}{{ end }}`}))
	writeFiles(t, filepath.Join(s.dir, "other"), plus(webChart, files{"Chart.yaml": "{apiVersion: v2, name: other, version: 1.0.0}"}))
	s.helm3("install", "web", "./other")
	s.helm3("uninstall", "web", "--keep-history")
	s.start()
	s.create(values{"broken": true})
	s.awaitCondition(releaseFailed, "no such plan")
	s.uninstall()
	s.wantRevisions("1 uninstalled")
}
