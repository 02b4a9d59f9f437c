package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/cmd/truce/internal/operator"
	"github.com/truce-k8s/truce/cmd/truce/internal/operator/ansible"
	"github.com/truce-k8s/truce/internal/controlplane"
	"github.com/truce-k8s/truce/internal/fault"
)

// patience bounds the wait for any one resource.
const patience = 10 * time.Minute

var complaint = regexp.MustCompile(`(?i)"error"=|conflict|has been modified|"event"="failed"`)

// server is a control plane, with a client that is not counted.
type server struct {
	plane *controlplane.ControlPlane
	admin client.WithWatch
}

// A running operator has a namespace to itself.
type running struct {
	namespace string
	faults    fault.Injector
	stop      func() error
	conflicts atomic.Int64

	mu sync.Mutex
	// requests include discovery.
	requests   []string
	complaints []string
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
	var options ansible.Options
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	options.AddFlags(flags)
	if err := flags.Parse(append(args, "--osdk-metric-port=0")); err != nil {
		return nil, err
	}
	file, err := operator.Load(watches, ansible.Runtime(options))
	if err != nil {
		return nil, err
	}
	r := &running{namespace: namespace.Name}
	cfg := r.faults.Config(s.plane.Config())
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return counter{r, next} })
	logger := funcr.New(func(_, line string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if complaint.MatchString(line) {
			r.complaints = append(r.complaints, line)
		}
	}, funcr.Options{})
	ctx, cancel := context.WithCancel(ctx)
	core := operator.DefaultOptions()
	core.MetricsAddress, core.ProbeAddress = "0", "0"
	// The example's role also writes to kube-public.
	core.Namespaces = []string{r.namespace, metav1.NamespacePublic}
	ended := make(chan error, 1)
	go func() { ended <- operator.Run(ctx, cfg, file, core, logger) }()
	r.stop = sync.OnceValue(func() error { cancel(); return <-ended })
	return r, nil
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
	if c := operator.StatusOf(cr).Condition("Running"); c["reason"] == "Successful" {
		when, _, _ := unstructured.NestedString(c, "ansibleResult", "completion")
		return when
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
