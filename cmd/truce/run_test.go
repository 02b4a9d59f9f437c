//go:build unix

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/trucetest"
)

// A runRig runs the truce command against a namespace that has one Widget.
type runRig struct {
	*trucetest.Env
	t   testing.TB
	dir string
	// stock is the path of testdata/stock's binary.
	stock string
	// wrapper is put before the truce command, and env added to its environment.
	wrapper, env []string
}

// runCases share one server. Those that need other programs add themselves.
var runCases = map[string]func(*runRig){
	"exit codes and files":               testRunExit,
	"signals":                            testRunSignals,
	"bad input":                          testRunBadInput,
	"two-step":                           testRunTwoStep,
	"long-task":                          testRunLongTask,
	"a silent command":                   testRunWarnsEarly,
	"lost updates and the field manager": testRunLosses,
	"a report on a signal":               testRunReportOnSignal,
	"chaos":                              testRunChaos,
	"an exec plugin that rotates":        testRunExecPlugin,
	"a service account is never wiped":   testRunKeepsServiceAccount,
}

func TestRun(t *testing.T) {
	silenceLibraries()
	cluster := &trucetest.Cluster{
		CRDPaths:       []string{"internal/proxy/testdata/widgets.yaml"},
		APIServerFlags: []string{"--kubelet-preferred-address-types=InternalIP"},
	}
	t.Cleanup(cluster.Stop)
	stock := filepath.Join(t.TempDir(), "stock")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", stock, "./testdata/stock").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for name, test := range runCases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := &runRig{Env: cluster.Env(t), t: t, dir: t.TempDir(), stock: stock}
			r.Create(r.widget())
			r.useCredentials(&api.AuthInfo{ClientCertificateData: r.Config.CertData, ClientKeyData: r.Config.KeyData})
			test(r)
		})
	}
}

func (r *runRig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *runRig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *runRig) write(name, content string) {
	r.t.Helper()
	r.must(os.MkdirAll(filepath.Dir(r.path(name)), 0o700))
	r.must(os.WriteFile(r.path(name), []byte(content), 0o600))
}

func (r *runRig) useCredentials(user *api.AuthInfo) {
	r.must(clientcmd.WriteToFile(api.Config{
		Clusters:       map[string]*api.Cluster{"test": {Server: r.Config.Host, CertificateAuthorityData: r.Config.CAData}},
		AuthInfos:      map[string]*api.AuthInfo{"test": user},
		Contexts:       map[string]*api.Context{"test": {Cluster: "test", AuthInfo: "test", Namespace: r.Namespace}},
		CurrentContext: "test",
	}, r.path("upstream.yaml")))
}

// token returns one for a new service account that may do anything in the namespace.
func (r *runRig) token(name string) string {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}
	r.Create(account, &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Name: name, Namespace: r.Namespace}},
	})
	var request authenticationv1.TokenRequest
	r.must(r.Client.SubResource("token").Create(r.t.Context(), account, &request))
	return request.Status.Token
}

func (r *runRig) widget() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "test.example/v1", "kind": "Widget", "metadata": map[string]any{"namespace": r.Namespace, "name": "w"},
		"spec": map[string]any{"color": "red"},
	}}
}

func (r *runRig) edit(obj client.Object, manager, patch string) {
	r.t.Helper()
	r.must(r.Client.Patch(r.t.Context(), obj, client.RawPatch(types.MergePatchType, []byte(patch)), client.FieldOwner(manager)))
}

func (r *runRig) wantStored(texts ...string) {
	r.t.Helper()
	w := r.widget()
	r.must(r.Client.Get(r.t.Context(), client.ObjectKeyFromObject(w), w))
	w.SetManagedFields(nil)
	r.wantIn(fmt.Sprint(w.Object), texts...)
}

func (r *runRig) wantIn(text string, patterns ...string) {
	r.t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			r.t.Errorf("no %q in:\n%s", pattern, text)
		}
	}
}

// A running is one truce run.
type running struct {
	*runRig
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
	log    string
}

func (r *runRig) start(args ...string) *running {
	r.t.Helper()
	argv := append(append([]string{}, r.wrapper...), "truce", "run")
	cmd := exec.CommandContext(r.t.Context(), argv[0], append(argv[1:], args...)...)
	cmd.Dir, cmd.SysProcAttr = r.dir, &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.Env = append([]string{
		"PATH=" + os.Getenv("PATH"), "GORACE=" + os.Getenv("GORACE"), "HOME=" + r.dir, "TMPDIR=" + r.dir, "KUBECONFIG=" + r.path("upstream.yaml"),
	}, r.env...)
	log, err := os.CreateTemp(r.dir, "stderr")
	r.must(err)
	defer log.Close() //nolint:errcheck // The command has its own descriptor.
	cmd.Stderr = log
	stdin, err := cmd.StdinPipe()
	r.must(err)
	stdout, err := cmd.StdoutPipe()
	r.must(err)
	r.must(cmd.Start())
	return &running{r, cmd, stdin, bufio.NewReader(stdout), log.Name()}
}

func (p *running) stderr() string {
	data, err := os.ReadFile(p.log)
	p.must(err)
	return string(data)
}

func (p *running) line() string {
	p.t.Helper()
	line, err := p.stdout.ReadString('\n')
	if err != nil {
		p.t.Fatalf("%v\n%s", err, p.stderr())
	}
	return strings.TrimSpace(line)
}

// finish closes the input, checks the exit code and that the output matches, and returns it.
func (p *running) finish(code int, patterns ...string) string {
	p.t.Helper()
	p.must(p.stdin.Close())
	stdout, err := io.ReadAll(p.stdout)
	p.must(err)
	_ = p.cmd.Wait() // The code is checked below.
	output := string(stdout) + p.stderr()
	if got := p.cmd.ProcessState.ExitCode(); got != code {
		p.t.Errorf("exit code %d, want %d:\n%s", got, code, output)
	}
	p.wantIn(output, patterns...)
	return output
}

// lend starts a command that only waits, and returns a client made from its kubeconfig.
func (r *runRig) lend(flags ...string) (*running, *kubernetes.Clientset) {
	p := r.start(append(flags, "--", "sh", "-c", `echo "$KUBECONFIG"; cat`)...)
	cfg, err := clientcmd.BuildConfigFromFlags("", p.line())
	r.must(err)
	cfg.QPS, cfg.UserAgent = -1, "operator"
	return p, kubernetes.NewForConfigOrDie(cfg)
}

func testRunExit(r *runRig) {
	r.env = []string{"KUBERNETES_SERVICE_HOST=127.0.0.1"}
	p := r.start("sh", "-c", `echo "$KUBECONFIG"; cat; echo "host=$KUBERNETES_SERVICE_HOST."; exit 42`)
	kubeconfig := p.line()
	info, err := os.Stat(kubeconfig)
	r.must(err)
	cfg, err := clientcmd.LoadFromFile(kubeconfig)
	r.must(err)
	if info.Mode() != 0o600 || cfg.Contexts["test"].Namespace != r.Namespace || cfg.AuthInfos["test"].ClientKeyData != nil {
		r.t.Errorf("the kubeconfig has mode %v and context %+v, or the user's key", info.Mode(), cfg.Contexts["test"])
	}
	p.finish(42, `host=\.`, "no request came through")
	if _, err := os.Stat(filepath.Dir(kubeconfig)); !os.IsNotExist(err) {
		r.t.Errorf("the kubeconfig's folder is left: %v", err)
	}
	r.start("no-such-command").finish(127, "not found")
	r.start(r.path("upstream.yaml")).finish(126, "permission denied")
}

func testRunSignals(r *runRig) {
	p := r.start("sh", "-c", `trap 'echo term' TERM; trap 'echo int' INT; trap 'exit 7' USR1; echo "$KUBECONFIG"; while :; do sleep 0.05; done`)
	cfg, err := clientcmd.BuildConfigFromFlags("", p.line())
	r.must(err)
	for want, sig := range map[string]os.Signal{"term": syscall.SIGTERM, "int": syscall.SIGINT} {
		r.must(p.cmd.Process.Signal(sig))
		r.wantIn(p.line(), want)
		// The proxy stays, for the command's orderly end.
		_, err = kubernetes.NewForConfigOrDie(cfg).ServerVersion()
		r.must(err)
	}
	r.must(p.cmd.Process.Signal(syscall.SIGUSR1))
	p.finish(7)
	r.start("sh", "-c", "kill -KILL $$").finish(137)
}

func testRunBadInput(r *runRig) {
	for args, want := range map[string]string{
		"":                                    "name the command",
		"--chaos-writes true":                 "needs --chaos",
		"--lag -1s true":                      "negative",
		"--report ./manager true":             `must end in \.html`,
		"--report absent/r.html true":         "no such file",
		"--metrics-port 70000 true":           "not between",
		"--metrics-bind-address nowhere true": "--metrics-bind-address: .*missing port",
		"--field-manager \a true":             "printable",
		"--context absent true":               `"absent" does not exist`,
		"--service-account-dir account true":  "not a Pod",
	} {
		r.start(strings.Fields(args)...).finish(1, want)
	}
	r.write("upstream.yaml", "")
	r.start("true").finish(1, "no cluster is configured")
}

func testRunWarnsEarly(r *runRig) {
	p := r.start("--warn-after", "10ms", "cat")
	r.Eventually(func() error {
		if !strings.Contains(p.stderr(), "warning: no request has come through the proxy in 10ms") {
			return errors.New("no warning yet")
		}
		return nil
	})
	p.finish(0)
}

func testRunLosses(r *runRig) {
	for i, c := range []struct{ flag, line, summary string }{
		{"--guard-lists=true", "lost update prevented", `0 lost updates \(0 more possible, 1 prevented\)\n.*/m0  loss-prevented  backup`},
		{"--guard-lists=false", "lost update", `1 lost update \(0 more possible, 0 prevented\)\n.*/m1  lost-update  backup`},
	} {
		p, clients := r.lend(c.flag, "--field-manager", "shop")
		maps := clients.CoreV1().ConfigMaps(r.Namespace)
		m, err := maps.Create(r.t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("m", i)}, Data: map[string]string{"a": "a"}}, metav1.CreateOptions{})
		r.must(err)
		r.edit(m, "backup", `{"metadata": {"finalizers": ["a.io/backup"]}}`)
		m, err = maps.Patch(r.t.Context(), m.Name, types.MergePatchType, []byte(`{"metadata": {"finalizers": ["a.io/mine"]}}`), metav1.PatchOptions{})
		r.must(err)
		m, err = maps.Patch(r.t.Context(), m.Name, types.MergePatchType, []byte(`{"data": {"a": "b"}}`), metav1.PatchOptions{FieldManager: "its-own"})
		r.must(err)
		r.wantIn(fmt.Sprint(m.ManagedFields), "shop", "its-own")
		p.finish(0, `truce: `+c.line+` on patch of configmaps .*"backup" changed metadata.finalizers\[a.io/backup\]`, c.summary)
	}
}

func testRunReportOnSignal(r *runRig) {
	p := r.start("--report", "report.html", "sh", "-c", `trap '' TERM; echo "$KUBECONFIG"; cat`)
	cfg, err := clientcmd.BuildConfigFromFlags("", p.line())
	r.must(err)
	for i, sig := range []os.Signal{syscall.SIGWINCH, syscall.SIGTERM} {
		_, err = kubernetes.NewForConfigOrDie(cfg).ServerVersion()
		r.must(errors.Join(err, p.cmd.Process.Signal(sig)))
		r.Eventually(func() error {
			if page, _ := os.ReadFile(r.path("report.html")); !strings.Contains(string(page), fmt.Sprintf("Requests: %d.", i+1)) {
				return fmt.Errorf("no report after %s", sig)
			}
			return nil
		})
	}
	p.finish(0)
}

func testRunTwoStep(r *runRig) {
	p := r.start("--lag", "1h", "--hold", "0", "--merge", "--", r.stock, "two-step", r.Namespace)
	p.finish(3, `stock: .*has been modified.*own-write.*"stock" changed status.phase`, `truce: +1  widgets.test.example \S+/w  own-write`)

	// The hold is no guarantee: on a busy machine the read can still outrun the
	// informer's handling of an event that it has been passed. So it gets a few tries.
	var output string
	for range 10 {
		r.must(r.Client.Delete(r.t.Context(), r.widget()))
		r.Create(r.widget())
		p = r.start("--lag", "200ms", "--hold", "1m", "--", r.stock, "two-step", r.Namespace)
		err := p.cmd.Wait()
		if output = p.stderr(); err == nil {
			break
		}
	}
	r.wantIn(output, `2 writes \(2 waited for a watch event, 0 timed out\), 0 conflicts`)
	r.wantStored("phase:Ready")
}

func testRunLongTask(r *runRig) {
	p := r.start("--", r.stock, "long-task", r.Namespace)
	p.line()
	r.edit(r.widget(), "kubectl-label", `{"metadata": {"labels": {"team": "payments"}}}`)
	p.finish(3, `truce: 409 on update of .*"kubectl-label" changed metadata.labels\[team\]`,
		`/w  observe-only  kubectl-label`, "--merge would have stored the writes marked observe-only")

	p = r.start("--merge", "--", r.stock, "long-task", r.Namespace)
	p.line()
	r.edit(r.widget(), "kubectl-label", `{"metadata": {"labels": {"team": "search"}}}`)
	p.finish(0, `1 conflict \(1 merged\)`)
	r.wantStored("phase:Ready", "team:search", "test.example/uninstall")
}

func testRunChaos(r *runRig) {
	m := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "m"}}
	r.Create(m)
	play := func(flags ...string) (faults string) {
		p, c := r.lend(flags...)
		failures, unanswered := 0, 0
		for range 40 {
			err := c.CoreV1().RESTClient().Patch(types.MergePatchType).Namespace(r.Namespace).Resource("configmaps").Name("m").
				Body([]byte("{}")).MaxRetries(0).Do(r.t.Context()).Error()
			if err != nil {
				failures++
			}
			if _, broken := errors.AsType[*url.Error](err); broken {
				unanswered++
			}
		}
		req, err := http.NewRequestWithContext(r.t.Context(), http.MethodGet, regexp.MustCompile(`http://127\.0\.0\.1:\d+/metrics`).FindString(p.stderr()), nil)
		r.must(err)
		resp, err := http.DefaultClient.Do(req)
		r.must(err)
		defer resp.Body.Close()
		metrics, err := io.ReadAll(resp.Body)
		r.must(err)
		r.wantIn(string(metrics), fmt.Sprintf(`truce_proxy_requests_total\{code="200",verb="patch"\} %d\n`, 40-failures))

		output := p.finish(0)
		if want := len(regexp.MustCompile(`is lost|answer is`).FindAllString(output, -1)); failures != want || failures == 0 {
			r.t.Errorf("%d writes failed, and %d were said to:\n%s", failures, want, output)
		}
		if want := strings.Count(output, "is lost"); unanswered != want || want == 0 {
			r.t.Errorf("%d writes got no answer, and %d were said to:\n%s", unanswered, want, output)
		}
		r.must(r.Client.Get(r.t.Context(), client.ObjectKeyFromObject(m), m))
		return strings.Join(regexp.MustCompile(`chaos on .*: the .*`).FindAllString(output, -1), "\n")
	}
	first := play("--chaos", "7", "--metrics-port", "0")
	if other := play("--chaos", "8", "--metrics-bind-address", "127.0.0.1:0"); other == first || m.Annotations != nil {
		r.t.Errorf("another seed gave the same faults, or the cluster was written to: %v", m.Annotations)
	}
	if again := play("--chaos", "7", "--chaos-writes", "--metrics-port", "0"); again != first || m.Annotations["truce-k8s.github.io/chaos"] == "" {
		r.t.Errorf("annotations %v; the seed first gave\n%s\nand then\n%s", m.Annotations, first, again)
	}
}

func testRunExecPlugin(r *runRig) {
	r.useCredentials(&api.AuthInfo{Exec: &api.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", Command: "cat", Args: []string{r.path("credential")}, InteractiveMode: api.NeverExecInteractiveMode,
	}})
	p, c := r.lend()
	for _, name := range []string{"first", "second"} {
		// It has expired at once, so the plugin is asked each time.
		r.write("credential", fmt.Sprintf(`{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential",
			"status": {"token": %q, "expirationTimestamp": "2000-01-01T00:00:00Z"}}`, r.token(name)))
		review, err := c.AuthenticationV1().SelfSubjectReviews().Create(r.t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		r.must(err)
		r.wantIn(review.Status.UserInfo.Username, ":"+name+"$")
	}
	p.finish(0)
}

func testRunKeepsServiceAccount(r *runRig) {
	r.write("account/token", "real")
	r.start("--in-cluster", "--in-cluster-dir=account", "true").finish(1, "already has a token")
	token, err := os.ReadFile(r.path("account/token"))
	r.must(err)
	r.wantIn(string(token), "^real$")

	// What a killed run leaves is replaced, and then removed.
	r.write("account/.truce", "")
	r.start("--in-cluster", "--in-cluster-dir=account", "cat", "account/namespace").finish(0, r.Namespace)
	if left, _ := os.ReadDir(r.path("account")); len(left) > 0 {
		r.t.Errorf("left: %v", left)
	}
}
