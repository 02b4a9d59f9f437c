package controller

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/truce-k8s/truce"
	"github.com/truce-k8s/truce/examples/gateway/api/v1alpha1"
	"github.com/truce-k8s/truce/trucetest"
)

var cluster = &trucetest.Cluster{
	Scheme: NewScheme(),
	// Nothing here collects Services, and the default range has room for 254.
	APIServerFlags: []string{"--service-cluster-ip-range=10.0.0.0/16"},
}

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	module, err := exec.CommandContext(context.Background(), "go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api").Output()
	if err != nil {
		log.Fatalf("find the Gateway API's CRDs: %v", err)
	}
	crds := filepath.Join(strings.TrimSpace(string(module)), "config/crd/standard", gatewayv1.GroupName)
	cluster.CRDPaths = []string{"../../config/crd/bases", crds + "_gateways.yaml", crds + "_gatewayclasses.yaml"}
	defer cluster.Stop()
	m.Run()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A world is an Env under the operator's generated role, with a Contour and a
// class that are yet to be created.
type world struct {
	*trucetest.Env
	t       testing.TB
	contour *v1alpha1.Contour
	class   *gatewayv1.GatewayClass
	// running, if set, is called by wholeLife before it deletes everything.
	running func()
}

func newWorld(t testing.TB, env *trucetest.Env) *world {
	text, err := os.ReadFile("../../config/rbac/role.yaml")
	must(t, err)
	var role rbacv1.ClusterRole
	must(t, yaml.Unmarshal(text, &role))
	env.Timeout, env.Patience = 3*time.Minute, 30*time.Second
	w := &world{Env: env.AsClusterRole(role.Rules...), t: t}
	w.contour = &v1alpha1.Contour{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: "settings"}}
	w.class = w.newClass("main")
	return w
}

func (w *world) newClass(name string) *gatewayv1.GatewayClass {
	return &gatewayv1.GatewayClass{
		ObjectMeta: metav1.ObjectMeta{Name: w.Namespace + "-" + name, Labels: map[string]string{namespaceLabel: w.Namespace}},
		Spec: gatewayv1.GatewayClassSpec{ControllerName: ControllerName, ParametersRef: &gatewayv1.ParametersReference{
			Group: "gateway.truce.example", Kind: "Contour", Namespace: new(gatewayv1.Namespace(w.Namespace)), Name: w.contour.Name,
		}},
	}
}

func (w *world) newGateway(name string) *gatewayv1.Gateway {
	return &gatewayv1.Gateway{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: name}, Spec: gatewayv1.GatewaySpec{
		GatewayClassName: gatewayv1.ObjectName(w.class.Name),
		Listeners:        []gatewayv1.Listener{{Name: "web", Protocol: gatewayv1.HTTPProtocolType, Port: 80}},
	}}
}

// options confine the operator to this world, so that tests can run side by side.
func (w *world) options() ctrl.Options {
	options := w.ManagerOptions()
	here, mine := cache.ByObject{Namespaces: options.Cache.DefaultNamespaces}, labels.SelectorFromSet(labels.Set{namespaceLabel: w.Namespace})
	options.Cache = CacheOptions()
	requirements, _ := mine.Requirements()
	for kind, filter := range options.Cache.ByObject {
		options.Cache.ByObject[kind] = cache.ByObject{Label: filter.Label.Add(requirements...)}
	}
	options.Cache.ByObject[&gatewayv1.GatewayClass{}] = cache.ByObject{Label: mine}
	options.Cache.ByObject[&gatewayv1.Gateway{}] = here
	options.Cache.ByObject[&v1alpha1.Contour{}] = here
	return options
}

func (w *world) start() (stop func()) {
	mgr, err := truce.NewManager(w.Config, w.options())
	must(w.t, err)
	must(w.t, Setup(w.t.Context(), mgr, DefaultImages))
	return w.Start(mgr)
}

// startWithOptions is start with SkipUnchanged, and an EchoFilter on each controller.
func (w *world) startWithOptions() (stop func()) {
	mgr, err := truce.NewManager(w.Config, w.options(), truce.SkipUnchanged())
	must(w.t, err)
	return w.startOn(mgr, func(b *ctrl.Builder, r reconcile.Reconciler) error {
		echo := truce.NewEchoFilter()
		return b.WithEventFilter(echo).Complete(echo.Reconciler(r))
	})
}

// startStock runs the same reconcilers on controller-runtime's own manager, unwrapped.
func (w *world) startStock() (stop func()) {
	mgr, err := ctrl.NewManager(w.Config, w.options())
	must(w.t, err)
	return w.startOn(mgr, (*ctrl.Builder).Complete)
}

func (w *world) startOn(mgr ctrl.Manager, complete func(*ctrl.Builder, reconcile.Reconciler) error) (stop func()) {
	must(w.t, addIndexes(w.t.Context(), mgr.GetFieldIndexer()))
	contours, classes := &ContourReconciler{mgr.GetClient()}, &GatewayClassReconciler{mgr.GetClient()}
	gateways := &GatewayReconciler{mgr.GetClient(), mgr.GetAPIReader(), DefaultImages}
	must(w.t, errors.Join(complete(contours.watches(mgr), contours), complete(classes.watches(mgr), classes), complete(gateways.watches(mgr), gateways)))
	return w.Start(mgr)
}

func named[T client.Object](w *world, name string, obj T) T {
	obj.SetNamespace(w.Namespace)
	obj.SetName(name)
	return obj
}

func (w *world) get(obj client.Object) error {
	return w.Client.Get(w.t.Context(), client.ObjectKeyFromObject(obj), obj)
}

func (w *world) delete(objects ...client.Object) {
	w.t.Helper()
	for _, obj := range objects {
		must(w.t, w.Client.Delete(w.t.Context(), obj))
	}
}

func (w *world) gone(objects ...client.Object) error {
	for _, obj := range objects {
		if err := w.get(obj); !apierrors.IsNotFound(err) {
			return fmt.Errorf("%T %s is not gone (error %w, finalizers %q)", obj, obj.GetName(), err, obj.GetFinalizers())
		}
	}
	return nil
}

// childrenPerGateway is with the default parameters.
const childrenPerGateway = 13

func (w *world) hasChildren(want int) error {
	got := 0
	for _, kind := range childKinds() {
		if err := w.Client.List(w.t.Context(), kind.list, client.MatchingLabels{namespaceLabel: w.Namespace}); err != nil {
			return err
		}
		got += meta.LenList(kind.list)
	}
	if got != want {
		return fmt.Errorf("%d children, want %d", got, want)
	}
	return nil
}

// has checks that obj's conditions about its present generation, written as
// "Type=Status/Reason: message", include one that starts with each of want.
func (w *world) has(obj client.Object, want ...string) error {
	if err := w.get(obj); err != nil {
		return err
	}
	var conditions []metav1.Condition
	switch obj := obj.(type) {
	case *gatewayv1.Gateway:
		conditions = obj.Status.Conditions
	case *gatewayv1.GatewayClass:
		conditions = obj.Status.Conditions
	case *v1alpha1.Contour:
		conditions = obj.Status.Conditions
	}
	var got string
	for _, c := range conditions {
		if c.ObservedGeneration == obj.GetGeneration() {
			got += fmt.Sprintf("\n%s=%s/%s: %s", c.Type, c.Status, c.Reason, c.Message)
		}
	}
	for _, prefix := range want {
		if !strings.Contains(got, "\n"+prefix) {
			return fmt.Errorf("%T %s lacks %q:%s", obj, obj.GetName(), prefix, got)
		}
	}
	return nil
}

func (w *world) noErrors() {
	w.t.Helper()
	if errs := w.Errors(); len(errs) > 0 {
		w.t.Errorf("the operator logged errors:\n%v", errors.Join(errs...))
	}
}
