package controller

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/truce-k8s/truce/examples/gateway/api/v1alpha1"
)

// A site is all that decides a Gateway's children. Its methods build them, with no I/O.
type site struct {
	gateway *gatewayv1.Gateway
	spec    v1alpha1.ContourSpec
	images  Images
	// ports is not empty.
	ports []corev1.ServicePort
	// address is the IP to ask of the load balancer, if any.
	address string
}

// newSite rejects a Gateway that cannot be served.
func newSite(gateway *gatewayv1.Gateway, spec v1alpha1.ContourSpec, images Images) (*site, error) {
	ports, problems := listenerPorts(gateway.Spec.Listeners)
	if len(ports) == 0 {
		return nil, reject(gatewayv1.GatewayReasonListenersNotValid, "%s", strings.Join(problems, "; "))
	}
	s := &site{gateway: gateway, spec: spec, images: images, ports: ports}
	for _, address := range gateway.Spec.Addresses {
		if address.Type != nil && *address.Type != gatewayv1.IPAddressType {
			return nil, reject(gatewayv1.GatewayReasonUnsupportedAddress, "address %q has type %s, and only IPAddress is supported", address.Value, *address.Type)
		}
		s.address = cmp.Or(s.address, address.Value)
	}
	if s.address != "" && s.publishing() != v1alpha1.LoadBalancerService {
		return nil, reject(gatewayv1.GatewayReasonUnsupportedAddress, "address %s needs a LoadBalancerService, not a %s", s.address, s.publishing())
	}
	return s, nil
}

// children has each object after those that it needs.
func (s *site) children(certs certificates) ([]client.Object, error) {
	config, err := s.configMap()
	if err != nil {
		return nil, err
	}
	return slices.Concat(s.rbac(), []client.Object{
		&corev1.Secret{ObjectMeta: s.meta("contourcert"), Type: corev1.SecretTypeTLS, Data: certs.contour},
		&corev1.Secret{ObjectMeta: s.meta("envoycert"), Type: corev1.SecretTypeTLS, Data: certs.envoy},
		config, s.contourDeployment(config), s.contourService(), s.envoyWorkload(), s.envoyService(),
	}), nil
}

// shortName is the Gateway's name if a Service's name can hold that, else a part and a digest.
func shortName(gateway *gatewayv1.Gateway) string {
	const room = 63 - len("contour-")
	if len(gateway.Name) <= room && !strings.Contains(gateway.Name, ".") {
		return gateway.Name
	}
	return fmt.Sprintf("%.38s-%.8x", strings.ReplaceAll(gateway.Name, ".", "-"), sha256.Sum256([]byte(gateway.Name)))
}

func childName(role string, gateway *gatewayv1.Gateway) string {
	return role + "-" + shortName(gateway)
}

func (s *site) name(role string) string { return childName(role, s.gateway) }

// meta is for a child in the Gateway's namespace. The operator deletes children
// itself; the owner reference is for when it has been uninstalled.
func (s *site) meta(role string) metav1.ObjectMeta {
	meta := s.metaIn(s.gateway.Namespace, s.name(role))
	meta.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(s.gateway, schema.GroupVersion(gatewayv1.GroupVersion).WithKind("Gateway"))}
	return meta
}

func (s *site) metaIn(namespace, name string) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{}, Annotations: map[string]string{}}
	if infrastructure := s.gateway.Spec.Infrastructure; infrastructure != nil {
		for key, value := range infrastructure.Labels {
			meta.Labels[string(key)] = string(value)
		}
		for key, value := range infrastructure.Annotations {
			meta.Annotations[string(key)] = string(value)
		}
	}
	// Ours come last, so that a Gateway cannot pass its children off as another's.
	maps.Copy(meta.Labels, map[string]string{
		managedByLabel:                           fieldOwner,
		namespaceLabel:                           s.gateway.Namespace,
		"gateway.networking.k8s.io/gateway-name": s.gateway.Name,
	})
	if len(s.gateway.Name) > 63 {
		meta.Labels["gateway.networking.k8s.io/gateway-name"] = shortName(s.gateway)
	}
	meta.Annotations[gatewayAnnotation] = client.ObjectKeyFromObject(s.gateway).String()
	return meta
}

func (s *site) selector(role string) map[string]string { return map[string]string{"app": s.name(role)} }
