package trucetest_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/internal/testapi"
	"github.com/truce-k8s/truce/trucetest"
)

var scheme = testapi.NewScheme()

func init() { log.SetLogger(logr.Discard()) }

var cluster = &trucetest.Cluster{Scheme: scheme, CRDPaths: []string{"testdata/crds"}}

func TestMain(m *testing.M) {
	defer cluster.Stop()
	m.Run()
}

func configMap(env *trucetest.Env, name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: env.Namespace, Name: name}}
}

// operatorClient has no cache, and meets env's faults.
func operatorClient(t testing.TB, env *trucetest.Env) client.Client {
	t.Helper()
	c, err := client.New(env.Config, client.Options{})
	must(t, err)
	return c
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A spy is a test whose failures are kept instead of reported.
type spy struct {
	testing.TB
	mu       sync.Mutex
	failures []string
	cleanups []func()
}

func (s *spy) Errorf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures = append(s.failures, fmt.Sprintf(format, args...))
}

func (s *spy) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *spy) Fatal(args ...any) { s.Fatalf("%s", fmt.Sprint(args...)) }

func (s *spy) Failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.failures) > 0
}

func (s *spy) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

// failure runs test, which must fail saying all of want, and returns what it said.
func failure(t *testing.T, test func(t testing.TB), want ...string) string {
	t.Helper()
	s := &spy{TB: t}
	var running sync.WaitGroup
	running.Go(func() { test(s) })
	running.Wait()
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	said := strings.Join(s.failures, "\n")
	for _, words := range want {
		if !strings.Contains(said, words) {
			t.Errorf("want a failure that says %q, got:\n%s", words, said)
		}
	}
	return said
}
