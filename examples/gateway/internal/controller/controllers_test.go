package controller

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/pkg/consts"

	"github.com/truce-k8s/truce/examples/gateway/api/v1alpha1"
	"github.com/truce-k8s/truce/trucetest"
)

func parallelWorld(t *testing.T) *world {
	t.Parallel()
	return newWorld(t, cluster.Env(t))
}

func TestChildrenFollowTheParameters(t *testing.T) {
	w := parallelWorld(t)
	gateway, routes := w.newGateway("shop"), w.NewNamespace()
	gateway.Spec.Listeners = append(gateway.Spec.Listeners, gatewayv1.Listener{Name: "dns", Protocol: gatewayv1.UDPProtocolType, Port: 53})
	gateway.Spec.Addresses = []gatewayv1.GatewaySpecAddress{{Value: "192.0.2.7"}}
	gateway.Spec.Infrastructure = &gatewayv1.GatewayInfrastructure{Labels: map[gatewayv1.LabelKey]gatewayv1.LabelValue{"team": "shop"}}
	w.contour.Spec.Contour.WatchNamespaces = []string{routes}
	w.contour.Spec.Envoy.NetworkPublishing.LoadBalancer = v1alpha1.LoadBalancer{Scope: "Internal", Provider: "GCP"}
	w.contour.Spec.RuntimeSettings = &runtime.RawExtension{Raw: []byte(`{"envoy-service-name": "other", "accesslog-format-string": "a\ngateway: b"}`)}
	own := named(w, "own", &v1alpha1.Contour{})
	own.Spec.Envoy.WorkloadType, own.Spec.Envoy.Replicas, own.Spec.Envoy.NetworkPublishing.Type = "Deployment", new(int32(0)), v1alpha1.ClusterIPService
	w.Create(w.contour, own, w.class, gateway)
	w.start()
	w.Converges(func() error {
		return errors.Join(w.hasChildren(childrenPerGateway+4), w.has(gateway, "Accepted=True/ListenersNotValid: listener dns: protocol UDP"))
	})

	service, config := named(w, "envoy-shop", &corev1.Service{}), named(w, "contourconfig-shop", &corev1.ConfigMap{})
	role := named(w, "contour-"+w.Namespace+".shop", &rbacv1.Role{})
	role.Namespace = routes
	must(t, errors.Join(w.get(service), w.get(config), w.get(role)))
	port := service.Spec.Ports[0]
	got := fmt.Sprintln(port.Name, port.TargetPort.IntVal, service.Spec.LoadBalancerIP, service.Labels["team"], service.Annotations["networking.gke.io/load-balancer-type"]) + config.Data[configFile]
	want := fmt.Sprintf(`http-80 8080 192.0.2.7 shop Internal
accesslog-format-string: |-
  a
  gateway: b
enableExternalNameService: false
envoy-service-name: envoy-shop
envoy-service-namespace: %[1]s
gateway:
  gatewayRef:
    name: shop
    namespace: %[1]s
`, w.Namespace)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}

	must(t, trucetest.Edit(w.Env, gateway, func(g *gatewayv1.Gateway) {
		g.Spec.Addresses = nil
		g.Spec.Infrastructure.ParametersRef = &gatewayv1.LocalParametersReference{Group: "gateway.truce.example", Kind: "Contour", Name: "own"}
	}))
	envoy := named(w, "envoy-shop", &appsv1.Deployment{})
	w.Converges(func() error {
		return errors.Join(w.hasChildren(childrenPerGateway), w.get(envoy), w.gone(role, named(w, "envoy-shop", &appsv1.DaemonSet{})))
	})
	must(t, errors.Join(w.get(service), w.get(own)))
	if *envoy.Spec.Replicas != 0 || service.Spec.Type != corev1.ServiceTypeClusterIP || len(own.Finalizers) != 1 {
		t.Errorf("%d replicas behind a %s, and finalizers %q", *envoy.Spec.Replicas, service.Spec.Type, own.Finalizers)
	}

	must(t, trucetest.Edit(w.Env, envoy, func(d *appsv1.Deployment) {
		d.Spec.Replicas, d.Spec.Template.Spec.Containers[0].Image = new(int32(7)), "drifted"
	}))
	w.Converges(func() error {
		if err := w.get(envoy); err != nil || *envoy.Spec.Replicas == 7 && envoy.Spec.Template.Spec.Containers[0].Image == DefaultImages.Envoy {
			return err
		}
		return fmt.Errorf("%d replicas of %s", *envoy.Spec.Replicas, envoy.Spec.Template.Spec.Containers[0].Image)
	})
	w.noErrors()
}

func TestBadReferencesAreExplained(t *testing.T) {
	w := parallelWorld(t)
	wrongKind, noNamespace, foreign := w.newClass("kind"), w.newClass("namespace"), w.newClass("foreign")
	wrongKind.Spec.ParametersRef.Kind = "ConfigMap"
	noNamespace.Spec.ParametersRef.Namespace = nil
	foreign.Spec.ControllerName, foreign.Finalizers = "example.com/other", []string{classFinalizer}
	long, hostname, udp, lost := w.newGateway("a.b"+strings.Repeat("c", 60)), w.newGateway("hostname"), w.newGateway("udp"), w.newGateway("lost")
	hostname.Spec.Addresses = []gatewayv1.GatewaySpecAddress{{Type: new(gatewayv1.HostnameAddressType), Value: "example.com"}}
	udp.Spec.Listeners[0].Protocol = gatewayv1.UDPProtocolType
	lost.Spec.Infrastructure = &gatewayv1.GatewayInfrastructure{ParametersRef: &gatewayv1.LocalParametersReference{Group: "gateway.truce.example", Kind: "Contour", Name: "typo"}}
	w.Create(w.class, wrongKind, noNamespace, foreign, long, hostname, udp, lost)
	w.start()
	const invalid = "Accepted=False/InvalidParameters: "
	w.Converges(func() error {
		return errors.Join(
			w.has(w.class, invalid+"parametersRef names Contour "+w.Namespace+"/settings, which does not exist", v1alpha1.ClassConditionAvailable+"=False/ContourNotFound"),
			w.has(wrongKind, invalid+"parametersRef must name a Contour"),
			w.has(noNamespace, invalid+"parametersRef needs the namespace"),
			w.has(long, invalid+"GatewayClass "+w.class.Name+" is not accepted", "Programmed=False/Invalid"),
			w.hasChildren(0),
		)
	})

	w.Create(w.contour)
	w.Converges(func() error {
		return errors.Join(
			w.has(w.class, "Accepted=True"), w.has(long, "Accepted=True"), w.hasChildren(childrenPerGateway),
			w.has(hostname, "Accepted=False/UnsupportedAddress"), w.has(udp, "Accepted=False/ListenersNotValid"),
			w.has(lost, invalid+"parametersRef names Contour "+w.Namespace+"/typo"),
		)
	})
	version := foreign.ResourceVersion
	if must(t, w.get(foreign)); foreign.ResourceVersion != version {
		t.Errorf("another controller's class was written: %+v", foreign)
	}

	must(t, trucetest.Edit(w.Env, long, func(g *gatewayv1.Gateway) { g.Spec.GatewayClassName = "typo" }))
	w.Converges(func() error {
		return errors.Join(w.has(long, invalid+"GatewayClass typo does not exist"), w.hasChildren(childrenPerGateway))
	})
	must(t, trucetest.Edit(w.Env, long, func(g *gatewayv1.Gateway) { g.Spec.GatewayClassName = gatewayv1.ObjectName(foreign.Name) }))
	w.Converges(func() error { return w.hasChildren(0) })
	w.noErrors()
}

func TestAnotherOwnersObjectIsLeftAlone(t *testing.T) {
	w := parallelWorld(t)
	theirs, gateway := named(w, "contourconfig-shop", &corev1.ConfigMap{}), w.newGateway("shop")
	w.Create(theirs, w.contour, w.class, gateway)
	w.start()
	w.Eventually(func() error {
		return w.has(gateway, "Programmed=False/NoResources: ConfigMap "+w.Namespace+"/contourconfig-shop: it exists")
	})
	w.delete(gateway)
	w.Converges(func() error { return errors.Join(w.gone(gateway), w.hasChildren(0), w.get(theirs)) })
}

func TestALostWatchedNamespaceHoldsUpNothingElse(t *testing.T) {
	t.Parallel()
	for _, state := range []string{"not found", "being terminated"} {
		t.Run(state, func(t *testing.T) {
			w := parallelWorld(t)
			lost, gateway := "absent", w.newGateway("shop")
			if state == "being terminated" {
				lost = w.NewNamespace()
				w.delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: lost}})
			}
			w.contour.Spec.Contour.WatchNamespaces = []string{lost}
			w.Create(w.contour, w.class, gateway)
			w.start()
			w.Eventually(func() error {
				// The two more are the Role and its binding in the Gateway's own namespace.
				return errors.Join(w.hasChildren(childrenPerGateway+2), w.has(gateway, "Programmed=False/NoResources: Role "+lost+"/"))
			})
			if got := fmt.Sprint(gateway.Status.Conditions); !strings.Contains(got, state) {
				t.Errorf("the conditions do not say %q: %s", state, got)
			}
		})
	}
}

func TestDeletionInAnyOrder(t *testing.T) {
	t.Parallel()
	// The Gateway, its class and its Contour. In the last, the operator is down and the Gateway's finalizer is torn off.
	for _, order := range []string{"gkc", "gck", "kgc", "kcg", "cgk", "ckg", "!kcg"} {
		t.Run(order, func(t *testing.T) {
			w := parallelWorld(t)
			gateway := w.newGateway("shop")
			w.Create(w.contour, w.class, gateway)
			stop := w.start()
			w.Eventually(func() error { return w.has(gateway, "Accepted=True") })
			objects := map[rune]client.Object{'g': gateway, 'k': w.class, 'c': w.contour}
			for i, step := range order {
				if step == '!' {
					stop()
					must(t, trucetest.Edit(w.Env, gateway, func(g *gatewayv1.Gateway) { g.Finalizers = nil }))
					continue
				}
				w.delete(objects[step])
				if i < strings.Index(order, "g") {
					w.Converges(func() error { return errors.Join(w.get(objects[step]), w.hasChildren(childrenPerGateway)) })
				} else if order[0] != '!' {
					w.Eventually(func() error { return w.gone(objects[step]) })
				}
			}
			if order[0] == '!' {
				w.start()
			}
			w.Converges(func() error { return errors.Join(w.gone(gateway, w.class, w.contour), w.hasChildren(0)) })
		})
	}
}

func TestTheTwoLastGatewaysReleaseTheClass(t *testing.T) {
	w := parallelWorld(t)
	a, b := w.newGateway("a"), w.newGateway("b")
	w.Create(w.contour, w.class, a, b)
	w.start()
	w.Converges(func() error { return w.hasChildren(2 * childrenPerGateway) })

	// Neither can go before the class has, so each sees the other.
	gate := w.PauseRequest(trucetest.Match{Verbs: trucetest.Update, Resource: "gateways", Subresource: trucetest.NoSubresource, Times: 2})
	w.delete(w.class, a, b)
	gate.Wait()
	w.Eventually(func() error { return w.gone(w.class) })
	gate.Open()
	w.Converges(func() error { return errors.Join(w.gone(a, b), w.hasChildren(0)) })
	w.noErrors()
}

func TestContoursStatusSurvivesARace(t *testing.T) {
	w := parallelWorld(t)
	gateway := w.newGateway("shop")
	w.Create(w.contour, w.class, gateway)
	w.Before(trucetest.Match{Verbs: trucetest.Update, Resource: "gateways", Subresource: "status"}, func() error { return w.program(gateway) })
	w.start()
	w.Converges(func() error { return w.isProgrammed(gateway) })
	w.noErrors()
}

func TestNodePortsAreTheListenersPorts(t *testing.T) {
	w := parallelWorld(t)
	gateway, service := w.newGateway("shop"), named(w, "envoy-shop", &corev1.Service{})
	w.contour.Spec.Envoy.NetworkPublishing.Type = v1alpha1.NodePortService
	w.Create(w.contour, w.class, gateway)
	w.start()
	w.Eventually(func() error {
		return w.has(gateway, "Programmed=False/NoResources: Service "+w.Namespace+"/envoy-shop")
	})

	// The server gives other Services the lowest node ports last.
	must(t, trucetest.Edit(w.Env, gateway, func(g *gatewayv1.Gateway) { g.Spec.Listeners[0].Port = 30001 }))
	w.Converges(func() error { return errors.Join(w.has(gateway, "Programmed=False/Pending"), w.get(service)) })
	if got := service.Spec.Ports[0].NodePort; got != 30001 {
		t.Errorf("the node port is %d", got)
	}
	w.delete(gateway)
	w.Eventually(func() error { return w.gone(service) })
}

// This one changes a CRD, so it does not run beside the others.
func TestAnUnsupportedVersionIsReported(t *testing.T) {
	w := newWorld(t, cluster.Env(t))
	w.Create(w.contour, w.class)
	w.start()
	crd := &unstructured.Unstructured{}
	crd.SetGroupVersionKind(crdKind)
	crd.SetName("gateways." + gatewayv1.GroupName)
	for _, step := range [][2]string{{"v1.60.0", "SupportedVersion=False/UnsupportedVersion"}, {consts.BundleVersion, "SupportedVersion=True"}} {
		must(t, trucetest.Edit(w.Env, crd, func(crd *unstructured.Unstructured) {
			annotations := crd.GetAnnotations()
			annotations[consts.BundleVersionAnnotation] = step[0]
			crd.SetAnnotations(annotations)
		}))
		w.Eventually(func() error { return w.has(w.class, "Accepted=True", step[1]) })
	}
}

func TestListenerPorts(t *testing.T) {
	ports, problems := listenerPorts([]gatewayv1.Listener{
		{Name: "a", Protocol: "HTTPS", Port: 443}, {Name: "b", Protocol: "TLS", Port: 443}, {Name: "c", Protocol: "HTTP", Port: 443},
		{Name: "d", Protocol: "TCP", Port: 57535}, {Name: "e", Protocol: "TCP", Port: 57536}, {Name: "f", Protocol: "TCP", Port: 58559},
	})
	var got []string
	for _, port := range ports {
		got = append(got, fmt.Sprint(port.Name, ":", port.TargetPort.IntVal))
	}
	want := []string{"https-443:8443", "tcp-57535:65535", "tcp-57536:1024", "listener c: http-443 clashes with https-443", "listener f: tcp-58559 clashes with tcp-57536"}
	if diff := cmp.Diff(want, append(got, problems...)); diff != "" {
		t.Error(diff)
	}
}

func TestCertificates(t *testing.T) {
	now := time.Now()
	certs, err := issueCertificates(now)
	must(t, err)
	other, err := issueCertificates(now)
	must(t, err)
	if _, good := checkCertificates(certs.contour, other.envoy, now); good {
		t.Error("a pair from two CAs is kept")
	}
	for offset, want := range map[time.Duration]bool{-time.Minute: true, time.Minute: false} {
		if _, good := checkCertificates(certs.contour, certs.envoy, certs.renewAt.Add(offset)); good != want {
			t.Errorf("%v from the renewal, good is %v", offset, good)
		}
	}

	config := func(data map[string][]byte) *tls.Config {
		pair, err := tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
		must(t, err)
		pool := x509.NewCertPool()
		pool.AppendCertsFromPEM(data[caKey])
		return &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: pool, ClientCAs: pool, ServerName: "contour", ClientAuth: tls.RequireAndVerifyClientCert, SessionTicketsDisabled: true}
	}
	left, right := net.Pipe()
	server, done := tls.Server(left, config(certs.contour)), make(chan error, 1)
	go func() { done <- server.HandshakeContext(t.Context()) }()
	must(t, tls.Client(right, config(certs.envoy)).HandshakeContext(t.Context()))
	must(t, <-done)
}
