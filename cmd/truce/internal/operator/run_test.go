package operator

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator/operatortest"
	"github.com/truce-k8s/truce/trucetest"
)

var (
	group   = schema.GroupVersion{Group: "example.com", Version: "v1"}
	cluster = &trucetest.Cluster{CRDs: []*apiextensionsv1.CustomResourceDefinition{
		operatortest.CRD(group.WithKind("Site"), apiextensionsv1.NamespaceScoped),
		operatortest.WithoutStatus(operatortest.CRD(group.WithKind("Draft"), apiextensionsv1.NamespaceScoped)),
		blogCRD(),
	}}
)

func TestMain(m *testing.M) { operatortest.Main(m, cluster) }

// The status of a Blog has room for one field.
func blogCRD() *apiextensionsv1.CustomResourceDefinition {
	type fields = map[string]apiextensionsv1.JSONSchemaProps
	crd := operatortest.CRD(group.WithKind("Blog"), apiextensionsv1.NamespaceScoped)
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties = fields{"status": {Type: "object", Properties: fields{"ran": {Type: "string"}}}}
	return crd
}

func entry(kind, keys string) string {
	return fmt.Sprintf("- {group: example.com, version: v1, kind: %s, %s}\n", kind, keys)
}

func local(env *trucetest.Env) Options {
	o := DefaultOptions()
	o.Namespaces, o.MetricsAddress, o.ProbeAddress = []string{env.Namespace}, "0", "0"
	return o
}

func start(t *testing.T, env *trucetest.Env, watches string, o Options) (stop func()) {
	t.Helper()
	file, err := load(t, watches)
	if err != nil {
		t.Fatal(err)
	}
	running := operatortest.New(t)
	running.Launch(func(ctx context.Context, log logr.Logger) error { return Run(ctx, env.Config, file, o, log) })
	return running.Stop
}

func create(env *trucetest.Env, kind, namespace, name string, labels map[string]string) *unstructured.Unstructured {
	cr := NewObject(group.WithKind(kind))
	cr.SetNamespace(namespace)
	cr.SetName(name)
	cr.SetLabels(labels)
	env.Create(cr)
	return cr
}

func ran(t *testing.T, env *trucetest.Env, cr *unstructured.Unstructured, want string) func() error {
	return func() error {
		if err := env.Client.Get(t.Context(), client.ObjectKeyFromObject(cr), cr); err != nil {
			return err
		}
		if got, _, _ := unstructured.NestedString(cr.Object, "status", "ran"); got != want || (len(cr.GetFinalizers()) > 0) != (want != "") {
			return fmt.Errorf("%s ran %q with the finalizers %q, want %q", cr.GetName(), got, cr.GetFinalizers(), want)
		}
		return nil
	}
}

func TestOneFileRunsBothSortsWithinSelectorAndNamespaces(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	o, ours := local(env), map[string]string{"shard": "a"}
	o.Namespaces = append(o.Namespaces, env.NewNamespace())
	unselected, elsewhere := create(env, "Site", "", "unselected", nil), create(env, "Site", env.NewNamespace(), "elsewhere", ours)
	start(t, env, entry("Site", "chart: web, selector: {matchLabels: {shard: a}}")+entry("Blog", "role: blog"), o)
	env.Eventually(ran(t, env, create(env, "Site", o.Namespaces[1], "selected", ours), "web"))
	env.Converges(ran(t, env, create(env, "Blog", "", "blog", nil), "blog"))
	env.Eventually(ran(t, env, unselected, ""))
	env.Eventually(ran(t, env, elsewhere, ""))

	if err := trucetest.Edit(env, unselected, func(cr *unstructured.Unstructured) { cr.SetLabels(ours) }); err != nil {
		t.Fatal(err)
	}
	env.Eventually(ran(t, env, unselected, "web"))
}

func TestAStatusThatTheSchemaPrunesIsNotSentAgain(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	start(t, env, entry("Blog", "role: blog, reconcilePeriod: 10ms"), local(env))
	env.Converges(ran(t, env, create(env, "Blog", "", "blog", nil), "blog"))
	env.AtMost(2, trucetest.Match{Subresource: "status"})
}

func TestAKindThatCannotBeRunIsNamed(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	for watches, want := range map[string]string{
		entry("Shop", "chart: a"):                                    "entry 1 (Shop): the cluster has no kind Shop in example.com/v1: install its CustomResourceDefinition",
		"- {group: example.org, version: v1, kind: Site, chart: a}":  "no kind Site in example.org/v1",
		entry("site", "chart: a"):                                    "no kind site in example.com/v1: did you mean Site?",
		"- {group: example.com, version: V1, kind: Sites, chart: a}": "did you mean Site in example.com/v1?",
		entry("Draft", "chart: a"):                                   "drafts.example.com has no status subresource",
	} {
		file, err := load(t, watches)
		if err == nil {
			err = Run(t.Context(), env.Config, file, local(env), logr.Discard())
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOnlyTheLeaderWorks(t *testing.T) {
	t.Parallel()
	first := cluster.Env(t)
	second, o := first.Fork(), local(first)
	o.LeaderElect, o.LeaseName, o.LeaseNamespace = true, "lock", first.Namespace
	o.LeaseDuration, o.RenewDeadline = time.Hour, time.Minute // Only handing it over can end it.
	stop := start(t, first, entry("Site", "chart: first"), o)
	cr := create(first, "Site", "", "web", nil)
	first.Eventually(ran(t, first, cr, "first"))

	asked := second.PauseResponse(trucetest.Match{Verbs: trucetest.Get, Resource: "leases"})
	start(t, second, entry("Site", "chart: second"), o)
	asked.Wait()
	asked.Open()
	first.Eventually(ran(t, first, create(first, "Site", "", "later", nil), "first"))
	second.AtMost(0, trucetest.Match{Verbs: trucetest.Writes})
	stop()
	first.Eventually(ran(t, first, cr, "second"))
}

func freeAddress(t *testing.T) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close() //nolint:errcheck // Nothing was sent.
	return listener.Addr().String()
}

func TestProbesAndMetrics(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	o := local(env)
	o.ProbeAddress, o.MetricsAddress, o.MetricsSecure, o.MetricsRequireRBAC = freeAddress(t), freeAddress(t), true, true
	start(t, env, entry("Site", "chart: web"), o)

	tokens := map[string]string{}
	for _, name := range []string{"scraper", "stranger"} {
		account, request := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, &authenticationv1.TokenRequest{}
		env.Create(account)
		if err := env.Client.SubResource("token").Create(t.Context(), account, request); err != nil {
			t.Fatal(err)
		}
		tokens[name] = request.Status.Token
	}
	named := metav1.ObjectMeta{Name: env.Namespace}
	env.Create(
		&rbacv1.ClusterRole{ObjectMeta: named, Rules: []rbacv1.PolicyRule{{NonResourceURLs: []string{"/metrics"}, Verbs: []string{"get"}}}},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: named, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: named.Name},
			Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: env.Namespace, Name: "scraper"}},
		})
	cr := create(env, "Site", "", "measured", nil)
	env.Eventually(ran(t, env, cr, "web"))
	env.Timeout = 2 * time.Minute // A refusal is remembered for 30 seconds, should the binding lag.

	web := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, ForceAttemptHTTP2: true, DisableKeepAlives: true}}
	await := func(url, token, want string, present bool) {
		t.Helper()
		env.Eventually(func() error {
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
			if token != "" {
				request.Header.Set("Authorization", "Bearer "+token)
			}
			response, err := web.Do(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body)
			if got := fmt.Sprintf("%s %s\n%s", response.Proto, response.Status, body); strings.Contains(got, want) != present {
				return fmt.Errorf("%s: got %.200s, in which %q should be present: %t", url, got, want, present)
			}
			return nil
		})
	}
	metrics := "https://" + o.MetricsAddress + "/metrics"
	created := fmt.Sprintf(`resource_created_at_seconds{group="example.com",kind="Site",name="measured",namespace=%q,version="v1"} `, env.Namespace)
	await("http://"+o.ProbeAddress+"/healthz", "", "200 OK", true)
	await("http://"+o.ProbeAddress+"/readyz", "", "200 OK", true)
	await(metrics, "", "HTTP/1.1 401", true)
	await(metrics, tokens["stranger"], "403", true)
	await(metrics, tokens["scraper"], "chart_operator_build_info{commit=", true)
	await(metrics, tokens["scraper"], created, true)
	if err := env.Client.Delete(t.Context(), cr); err != nil {
		t.Fatal(err)
	}
	await(metrics, tokens["scraper"], created, false)
}

func TestACleanStopOfTheLeaderLogsNoError(t *testing.T) {
	t.Parallel()
	env := cluster.Env(t)
	o := local(env)
	o.LeaderElect, o.LeaseName, o.LeaseNamespace = true, "lock", env.Namespace
	file, err := load(t, entry("Site", "chart: web"))
	if err != nil {
		t.Fatal(err)
	}
	running := operatortest.New(t)
	running.Launch(func(ctx context.Context, log logr.Logger) error { return Run(ctx, env.Config, file, o, log) })
	env.Eventually(ran(t, env, create(env, "Site", "", "web", nil), "web"))
	running.Stop()
	running.NoErrors()
}
