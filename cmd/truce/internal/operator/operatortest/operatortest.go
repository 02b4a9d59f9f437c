// Package operatortest is the set-up that the tests of the operator's core and of
// its runtimes share. It does not import the core, whose own tests use it.
package operatortest

import (
	"context"
	"flag"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/truce-k8s/truce/trucetest"
)

// Main is the TestMain of a package whose tests share cluster.
func Main(m *testing.M, cluster *trucetest.Cluster) {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	// The tests mostly wait, so more can run at once than there are CPUs. The command line still wins.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	defer cluster.Stop()
	m.Run()
}

// CRD defines a kind that keeps every field, and has a status subresource.
func CRD(kind schema.GroupVersionKind, scope apiextensionsv1.ResourceScope) *apiextensionsv1.CustomResourceDefinition {
	plural := strings.ToLower(kind.Kind) + "s"
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: plural + "." + kind.Group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: kind.Group, Scope: scope, Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind.Kind, Plural: plural},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: kind.Version, Served: true, Storage: true,
				Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
				Schema:       &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}},
			}},
		},
	}
}

// WithoutStatus takes the status subresource from what [CRD] returned.
func WithoutStatus(crd *apiextensionsv1.CustomResourceDefinition) *apiextensionsv1.CustomResourceDefinition {
	crd.Spec.Versions[0].Subresources = nil
	return crd
}

// An Operator is one test's operator, which may be started again once it has stopped.
type Operator struct {
	t      *testing.T
	cancel context.CancelFunc
	ended  chan struct{}

	mu sync.Mutex
	// lines are the log of every start, debug lines included.
	lines []string
}

// New returns an Operator whose log is shown if t fails.
func New(t *testing.T) *Operator {
	o := &Operator{t: t}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(strings.Join(o.Logged(""), "\n"))
		}
	})
	return o
}

// Launch calls run on another goroutine, with a context that ends with the test.
// An error from it fails the test.
func (o *Operator) Launch(run func(context.Context, logr.Logger) error) {
	logger := funcr.New(func(_, line string) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.lines = append(o.lines, line)
	}, funcr.Options{Verbosity: 1})
	ctx, cancel := context.WithCancel(o.t.Context())
	ended := make(chan struct{})
	o.cancel, o.ended = cancel, ended
	go func() {
		defer close(ended)
		if err := run(ctx, logger); err != nil {
			o.t.Errorf("the operator ended with: %v", err)
		}
	}()
	o.t.Cleanup(func() { <-ended })
}

// Interrupt asks for shutdown, and does not wait.
func (o *Operator) Interrupt() { o.cancel() }

// Stop asks for shutdown, and returns when that is over.
func (o *Operator) Stop() {
	o.cancel()
	<-o.ended
}

// Logged returns the lines of the log that contain text.
func (o *Operator) Logged(text string) []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.DeleteFunc(append([]string{}, o.lines...), func(line string) bool { return !strings.Contains(line, text) })
}

// NoErrors fails the test if an error has been logged.
func (o *Operator) NoErrors() {
	o.t.Helper()
	if lines := o.Logged(`"error"=`); len(lines) > 0 {
		o.t.Errorf("errors were logged:\n%s", strings.Join(lines, "\n"))
	}
}
