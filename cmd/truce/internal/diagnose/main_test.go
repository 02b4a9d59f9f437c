package diagnose

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/truce-k8s/truce/trucetest"
)

var (
	cluster  = &trucetest.Cluster{}
	auditLog string
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "audit")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	policy, err := filepath.Abs("testdata/audit-policy.yaml")
	if err != nil {
		panic(err)
	}
	auditLog = filepath.Join(dir, "audit.log")
	cluster.APIServerFlags = []string{"--audit-policy-file=" + policy, "--audit-log-path=" + auditLog}
	defer cluster.Stop()
	m.Run()
}

// stage is a namespace with a Service "web" in it, and a stock operator whose
// log is kept.
type stage struct {
	*trucetest.Env
	t   *testing.T
	mgr ctrl.Manager
	web *corev1.Service

	mu  sync.Mutex
	log bytes.Buffer
}

func newStage(t *testing.T) *stage {
	t.Parallel()
	s := &stage{Env: cluster.Env(t), t: t}
	s.web = s.newService()
	s.Create(s.web)
	options := s.ManagerOptions()
	options.Logger = zap.New(zap.WriteTo(s))
	cfg := rest.CopyConfig(s.Config)
	cfg.UserAgent = "manager/v0.0.0" // as any kubebuilder binary
	var err error
	s.mgr, err = ctrl.NewManager(cfg, options)
	s.must(err)
	return s
}

func (s *stage) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *stage) newService() *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "web"},
		Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Selector: map[string]string{"app": "a"}},
	}
}

func (s *stage) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(p)
}

func (s *stage) logged() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

// control adds a controller for kind that calls first once, and then retry until
// that succeeds. The channel is closed then.
func (s *stage) control(name string, kind client.Object, first, retry func(context.Context, client.Client) error) <-chan struct{} {
	done := make(chan struct{})
	calls, finished := 0, false
	s.must(ctrl.NewControllerManagedBy(s.mgr).Named(name).For(kind).Complete(
		reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			if calls++; calls == 1 {
				return reconcile.Result{}, first(ctx, s.mgr.GetClient())
			}
			if finished {
				return reconcile.Result{}, nil
			}
			if retry != nil {
				if err := retry(ctx, s.mgr.GetClient()); err != nil {
					return reconcile.Result{}, err
				}
			}
			finished = true
			close(done)
			return reconcile.Result{}, nil
		})))
	return done
}

func (s *stage) run(done <-chan struct{}) {
	s.t.Helper()
	s.Start(s.mgr)
	s.Eventually(func() error {
		select {
		case <-done:
			return nil
		default:
			return fmt.Errorf("the controller has not finished; it logged:\n%s", s.logged())
		}
	})
}

// live returns the stored Service, for a retry that must not fail.
func (s *stage) live(ctx context.Context) *corev1.Service {
	web := &corev1.Service{}
	if err := s.Client.Get(ctx, client.ObjectKeyFromObject(s.web), web); err != nil {
		s.t.Error(err)
	}
	return web
}

func (s *stage) clusterAs(cfg *rest.Config) *Cluster {
	c, err := dynamic.NewForConfig(cfg)
	s.must(err)
	return &Cluster{Client: c, Mapper: s.Client.RESTMapper(), Fallback: "default", MaxObjects: 20}
}

func explain(t *testing.T, log string, c *Cluster) ([]Entry, Report) {
	t.Helper()
	var entries []Entry
	a := Analysis{Each: func(e Entry) { entries = append(entries, e) }}
	if err := a.Read("log", strings.NewReader(log)); err != nil {
		t.Fatal(err)
	}
	report := a.Report(t.Context(), c)
	return entries, report
}

// audited returns the namespace's lines of the audit log, once each of want is
// among them: an event is written only after its response.
func (s *stage) audited(want ...string) []string {
	var lines []string
	s.Eventually(func() error {
		data, err := os.ReadFile(auditLog)
		lines = slices.DeleteFunc(strings.SplitAfter(string(data), "\n"), func(line string) bool {
			return !strings.Contains(line, "/namespaces/"+s.Namespace+"/") || !strings.HasSuffix(line, "\n")
		})
		// Every write so far must be there, or a winner could be missing.
		if sent := s.Count(trucetest.Match{Verbs: trucetest.Writes}); len(lines) <= sent {
			return fmt.Errorf("the audit log has %d lines for %d writes and the stage's own", len(lines), sent)
		}
		for _, w := range want {
			if !strings.Contains(strings.Join(lines, ""), w) {
				return fmt.Errorf("the audit log lacks %s", w)
			}
		}
		return err
	})
	return lines
}

// verdict is the part of a group that the tests hold to.
type verdict struct {
	cause     Cause
	certainty Certainty
	winner    string
	mentions  string
}

func check(t *testing.T, source string, report Report, want verdict) {
	t.Helper()
	if len(report.Groups) != 1 || len(report.Warnings) > 0 {
		t.Fatalf("from %s: got %+v, want one group and no warning", source, report)
	}
	g := report.Groups[0]
	got := verdict{cause: g.Cause, certainty: g.Certainty}
	if g.Winner != nil {
		got.winner = g.Winner.Manager
	}
	if strings.Contains(strings.Join(g.Evidence, " "), want.mentions) {
		got.mentions = want.mentions
	}
	if got != want || g.Summary == "" || g.Fix == "" || g.FixWithTruce == "" {
		t.Errorf("from %s: got %+v, want %+v, in %+v", source, got, want, g)
	}
}

// expect explains the operator's log with the cluster, and then the audit log alone.
func (s *stage) expect(fromHistory, fromAudit verdict) {
	s.t.Helper()
	_, report := explain(s.t, s.logged(), s.clusterAs(s.Config))
	check(s.t, "the log and history", report, fromHistory)

	lines := s.audited(`"code":409`)
	_, report = explain(s.t, strings.Join(lines, ""), nil)
	check(s.t, "the audit log", report, fromAudit)
	slices.Reverse(lines)
	_, report = explain(s.t, strings.Join(lines, ""), nil)
	check(s.t, "the audit log, newest first", report, fromAudit)
}
