package controller

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/truce-k8s/truce/examples/gateway/api/v1alpha1"
	"github.com/truce-k8s/truce/examples/internal/finalstate"
	"github.com/truce-k8s/truce/trucetest"
)

// runPods stands in for the workload controllers and the kubelet.
func (w *world) runPods(gateway *gatewayv1.Gateway) error {
	return errors.Join(
		trucetest.EditStatus(w.Env, named(w, childName("contour", gateway), &appsv1.Deployment{}), func(d *appsv1.Deployment) {
			d.Status = appsv1.DeploymentStatus{Replicas: 2, ReadyReplicas: 2, AvailableReplicas: 2}
		}),
		trucetest.EditStatus(w.Env, named(w, childName("envoy", gateway), &appsv1.DaemonSet{}), func(d *appsv1.DaemonSet) {
			d.Status = appsv1.DaemonSetStatus{DesiredNumberScheduled: 1, NumberReady: 1, NumberAvailable: 1}
		}),
	)
}

// program writes the status as a running Contour does.
func (w *world) program(gateway *gatewayv1.Gateway) error {
	return trucetest.EditStatus(w.Env, gateway, func(g *gatewayv1.Gateway) {
		g.Status.Conditions = nil
		setConditions(&g.Status.Conditions, g, condition("Accepted", true, "Accepted", "by Contour"), condition("Programmed", true, "Programmed", "by Contour"))
		g.Status.Addresses = []gatewayv1.GatewayStatusAddress{{Value: "192.0.2.1"}}
		g.Status.Listeners = []gatewayv1.ListenerStatus{{Name: "web", AttachedRoutes: 3, Conditions: []metav1.Condition{}}}
	})
}

func (w *world) isProgrammed(gateway *gatewayv1.Gateway) error {
	stored := named(w, gateway.Name, &gatewayv1.Gateway{})
	err := w.has(stored, "Accepted=True/Accepted: by Contour", "Programmed=True/Programmed: by Contour")
	if err == nil && (len(stored.Status.Addresses) != 1 || len(stored.Status.Listeners) != 1) {
		return fmt.Errorf("the status of %s has lost what Contour wrote: %+v", gateway.Name, stored.Status)
	}
	return err
}

// wholeLife creates Gateways, runs them and deletes everything, with every event
// 50 ms late and rivals on each kind.
func wholeLife(w *world, count int, start func() (stop func())) {
	w.Create(w.contour, w.class)
	var gateways []*gatewayv1.Gateway
	for i := range count {
		gateways = append(gateways, w.newGateway(fmt.Sprint("g", i)))
		w.Create(gateways[i])
	}
	w.Events("").Lag(50 * time.Millisecond)
	w.Rival("audits the class", func() error {
		return trucetest.EditStatus(w.Env, w.class, func(c *gatewayv1.GatewayClass) {
			setConditions(&c.Status.Conditions, c, condition("example.com/Audited", true, "Audited", ""))
		})
	})
	w.Rival("edits the Contour", func() error {
		return trucetest.Edit(w.Env, w.contour, func(c *v1alpha1.Contour) { c.Spec.Envoy.LogLevel = "debug" })
	})
	w.Rival("adds a listener", func() error {
		return trucetest.Edit(w.Env, gateways[0], func(g *gatewayv1.Gateway) {
			g.Spec.Listeners = append(g.Spec.Listeners, gatewayv1.Listener{Name: "db", Protocol: gatewayv1.TCPProtocolType, Port: 5432})
		})
	})
	w.Rival("deletes a Secret", func() error {
		return client.IgnoreNotFound(w.Client.Delete(w.t.Context(), named(w, "envoycert-g0", &corev1.Secret{})))
	})
	w.Rival("is a running Contour", func() error { return w.program(gateways[1]) })
	defer start()()

	w.Converges(func() error {
		service, envoy := named(w, "envoy-g0", &corev1.Service{}), named(w, "envoy-g1", &appsv1.DaemonSet{})
		contourCert, envoyCert := named(w, "contourcert-g0", &corev1.Secret{}), named(w, "envoycert-g0", &corev1.Secret{})
		if err := errors.Join(w.hasChildren(count*childrenPerGateway), w.get(service), w.get(envoy), w.get(contourCert), w.get(envoyCert)); err != nil {
			return err
		}
		if args := envoy.Spec.Template.Spec.Containers[0].Args; len(service.Spec.Ports) != 2 || !slices.Contains(args, "debug") {
			return fmt.Errorf("an edit has not arrived: ports %v, arguments %q", service.Spec.Ports, args)
		}
		if _, good := checkCertificates(contourCert.Data, envoyCert.Data, time.Now()); !good {
			return errors.New("the certificates do not match")
		}
		return errors.Join(w.has(gateways[0].DeepCopy(), "Accepted=True", "Programmed=False/Pending"), w.isProgrammed(gateways[1]))
	})

	for _, gateway := range gateways {
		must(w.t, errors.Join(w.runPods(gateway), w.program(gateway)))
	}
	w.Converges(func() error {
		contour := w.contour.DeepCopy()
		errs := []error{
			w.has(w.class.DeepCopy(), "Accepted=True", "SupportedVersion=True", v1alpha1.ClassConditionAvailable+"=True", "example.com/Audited=True"),
			w.has(contour, "Available=True", "Admitted=True"),
		}
		if s := contour.Status; int(s.AvailableContours) != 2*count || int(s.AvailableEnvoys) != count {
			errs = append(errs, fmt.Errorf("%d Contours and %d Envoys", s.AvailableContours, s.AvailableEnvoys))
		}
		for _, gateway := range gateways {
			errs = append(errs, w.isProgrammed(gateway))
		}
		return errors.Join(errs...)
	})

	if w.running != nil {
		w.running()
	}

	w.delete(w.class, w.contour)
	must(w.t, w.Client.DeleteAllOf(w.t.Context(), &gatewayv1.Gateway{}, client.InNamespace(w.Namespace)))
	w.Converges(func() error {
		var left gatewayv1.GatewayList
		if err := w.Client.List(w.t.Context(), &left, client.InNamespace(w.Namespace)); err != nil || meta.LenList(&left) > 0 {
			return errors.Join(err, fmt.Errorf("%d Gateways are left", len(left.Items)))
		}
		return errors.Join(w.hasChildren(0), w.gone(w.class, w.contour))
	})
}

func TestTwentyGatewaysLogNoError(t *testing.T) {
	t.Parallel()
	cluster.Explore(t, trucetest.Exploration{Schedules: 2, LagOnly: true}, func(t testing.TB, env *trucetest.Env) {
		w := newWorld(t, env)
		wholeLife(w, 20, w.start)
		w.noErrors()
	})
}

func TestTwentyGatewaysOnTheStockManager(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cluster.Env(t))
	wholeLife(w, 20, w.startStock)
	conflicts := map[string]int{}
	for _, err := range w.Errors() {
		if apierrors.IsConflict(err) {
			resource, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "Operation cannot be fulfilled on "), ".")
			conflicts[resource]++
		}
	}
	t.Logf("the stock manager logged %d errors; conflicts: %v", len(w.Errors()), conflicts)
	if len(conflicts) == 0 {
		t.Error("no conflict, so the scenario shows nothing about Truce")
	}
}

// spoil adds rivals that undo the operator's own writes. Only their events tell it to make those again.
func spoil(w *world) {
	w.Rival("changes a child", func() error {
		return client.IgnoreNotFound(trucetest.Edit(w.Env, named(w, "contour-g1", &appsv1.Deployment{}), func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.Containers[0].Image = "example.com/other"
		}))
	})
	w.Rival("removes a finalizer", func() error {
		return trucetest.Edit(w.Env, named(w, "g1", &gatewayv1.Gateway{}), func(g *gatewayv1.Gateway) { g.Finalizers = nil })
	})
	w.Rival("clears the Contour's status", func() error {
		return trucetest.EditStatus(w.Env, w.contour, func(c *v1alpha1.Contour) { c.Status = v1alpha1.ContourStatus{} })
	})
}

func (w *world) endsAs(reference *finalstate.Reference) {
	ctx, here, mine := w.t.Context(), client.InNamespace(w.Namespace), client.MatchingLabels{namespaceLabel: w.Namespace}
	lists := []client.ObjectList{&gatewayv1.GatewayList{}, &v1alpha1.ContourList{}, &gatewayv1.GatewayClassList{}}
	must(w.t, errors.Join(w.Client.List(ctx, lists[0], here), w.Client.List(ctx, lists[1], here), w.Client.List(ctx, lists[2], mine)))
	for _, kind := range childKinds() {
		must(w.t, w.Client.List(ctx, kind.list, mine))
		lists = append(lists, kind.list)
	}
	reference.Check(w.t, strings.NewReplacer(w.Namespace, "NAMESPACE"), lists...)
}

func TestGatewaysEndAlikeUnderFailedRequests(t *testing.T) {
	t.Parallel()
	// The server picks addresses and ports, keys are random, the digest covers the namespace, and generations count edits.
	reference := &finalstate.Reference{Ignore: []string{
		"clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort", "ca.crt", "tls.crt", "tls.key",
		"gateway.truce.example/config-digest", "deprecated.daemonset.template.generation",
	}}
	for _, mode := range []struct {
		name  string
		start func(*world) (stop func())
	}{{"without options", (*world).start}, {"with SkipUnchanged and EchoFilter", (*world).startWithOptions}} {
		t.Run(mode.name, func(t *testing.T) {
			// These seeds deal faults thinly, and so reach the deletions too.
			cluster.Explore(t, trucetest.Exploration{FirstSeed: 17, Schedules: 4}, func(t testing.TB, env *trucetest.Env) {
				w := newWorld(t, env)
				w.running = func() { w.endsAs(reference) }
				wholeLife(w, 2, func() (stop func()) {
					spoil(w)
					return mode.start(w)
				})
			})
		})
	}
}
