package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/bench/internal/command"
	"github.com/truce-k8s/truce/internal/controlplane"
	"github.com/truce-k8s/truce/internal/fault"
)

// patience bounds the wait for any one resource.
const patience = 10 * time.Minute

var complaint = regexp.MustCompile(`(?i)"error"|conflict|has been modified|"event":"failed"`)

// server is a control plane, with a client that is not counted.
type server struct {
	plane *controlplane.ControlPlane
	admin client.WithWatch
	// truce is the binary to run.
	truce string
}

// A running operator has a namespace to itself.
type running struct {
	namespace string
	operator  *command.Operator
	faults    fault.Injector
	stop      func() error
	conflicts atomic.Int64

	mu sync.Mutex
	// requests include discovery.
	requests []string
}

type counter struct {
	*running
	next http.RoundTripper
}

func (c counter) RoundTrip(req *http.Request) (*http.Response, error) {
	c.mu.Lock()
	c.requests = append(c.requests, req.Method+" "+req.URL.Path)
	c.mu.Unlock()
	resp, err := c.next.RoundTrip(req)
	if err == nil && resp.StatusCode == http.StatusConflict {
		c.conflicts.Add(1)
	}
	return resp, err
}

func (s *server) start(ctx context.Context, watches string, args ...string) (*running, error) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "bench-"}}
	if err := s.admin.Create(ctx, namespace); err != nil {
		return nil, err
	}
	r := &running{namespace: namespace.Name}
	cfg := r.faults.Config(s.plane.Config())
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return counter{r, next} })
	kubeconfig := filepath.Join(s.plane.Dir(), r.namespace+".kubeconfig")
	closeRelay, err := startRelay(cfg, kubeconfig)
	if err != nil {
		return nil, err
	}
	// The example's role also writes to kube-public.
	env := append(os.Environ(), "WATCH_NAMESPACE="+r.namespace+","+metav1.NamespacePublic)
	r.operator, err = command.StartOperator(ctx, s.truce, kubeconfig, env,
		append(args, "--watches-file", watches, "--metrics-bind-address=0", "--osdk-metric-port=0", "--zap-encoder=json")...)
	if err != nil {
		closeRelay()
		return nil, err
	}
	r.stop = sync.OnceValue(func() error { defer closeRelay(); return r.operator.Stop() })
	return r, nil
}

// startRelay serves cfg's API server on loopback, and writes a kubeconfig for that
// address. Another process's requests then pass through cfg's transport wrappers.
func startRelay(cfg *rest.Config, kubeconfig string) (stop func(), err error) {
	upstream, err := url.Parse(cfg.Host)
	if err != nil {
		return nil, err
	}
	proxy := httputil.NewSingleHostReverseProxy(upstream)
	proxy.ErrorLog = log.New(io.Discard, "", 0) // It would report each watch that the operator ends.
	if proxy.Transport, err = rest.TransportFor(cfg); err != nil {
		return nil, err
	}
	relay := httptest.NewServer(proxy)
	if err := clientcmd.WriteToFile(api.Config{
		Clusters:       map[string]*api.Cluster{"relay": {Server: relay.URL}},
		Contexts:       map[string]*api.Context{"relay": {Cluster: "relay"}},
		CurrentContext: "relay",
	}, kubeconfig); err != nil {
		relay.Close()
		return nil, err
	}
	return relay.Close, nil
}

// takeRequests returns those made since the last call.
func (r *running) takeRequests() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := r.requests
	r.requests = nil
	return taken
}

func (r *running) memcached(name string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "cache.example.com/v1", "kind": "Memcached", "metadata": map[string]any{"namespace": r.namespace, "name": name},
	}}
}

func (s *server) annotate(ctx context.Context, cr *unstructured.Unstructured, value int) error {
	return s.admin.Patch(ctx, cr.DeepCopy(), client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":{"rival":"%d"}}}`, value)))
}

// completion returns when cr's last run succeeded, or "" during a run.
func completion(cr *unstructured.Unstructured) string {
	conditions, _, _ := unstructured.NestedSlice(cr.Object, "status", "conditions")
	for _, condition := range conditions {
		if c, _ := condition.(map[string]any); c["type"] == "Running" && c["reason"] == "Successful" {
			when, _, _ := unstructured.NestedString(c, "ansibleResult", "completion")
			return when
		}
	}
	return ""
}

func (s *server) awaitSuccess(ctx context.Context, cr *unstructured.Unstructured) error {
	return wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
		err := s.admin.Get(ctx, client.ObjectKeyFromObject(cr), cr)
		return completion(cr) != "", err
	})
}

// rerun has cr run again, and waits by a watch, as polling would slow the run.
func (s *server) rerun(ctx context.Context, cr *unstructured.Unstructured, round int) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": cr.GetAPIVersion(), "kind": "MemcachedList"}}
	events, err := s.admin.Watch(ctx, list, client.InNamespace(cr.GetNamespace()))
	if err != nil {
		return err
	}
	defer events.Stop()
	if err := s.annotate(ctx, cr, round); err != nil {
		return err
	}
	for event := range events.ResultChan() {
		if now, ok := event.Object.(*unstructured.Unstructured); ok && completion(now) > completion(cr) {
			now.DeepCopyInto(cr)
			return nil
		}
	}
	return errors.New("the run did not succeed")
}
