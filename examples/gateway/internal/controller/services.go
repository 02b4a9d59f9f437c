package controller

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/truce-k8s/truce/examples/gateway/api/v1alpha1"
)

// internalAnnotations ask each cloud for a load balancer with no public address.
var internalAnnotations = map[string]map[string]string{
	"AWS":   {"service.beta.kubernetes.io/aws-load-balancer-internal": "true"},
	"Azure": {"service.beta.kubernetes.io/azure-load-balancer-internal": "true"},
	"GCP":   {"networking.gke.io/load-balancer-type": "Internal"},
}

func (s *site) publishing() v1alpha1.PublishingType {
	return cmp.Or(s.spec.Envoy.NetworkPublishing.Type, v1alpha1.LoadBalancerService)
}

func (s *site) contourService() *corev1.Service {
	return &corev1.Service{ObjectMeta: s.meta("contour"), Spec: corev1.ServiceSpec{
		Selector: s.selector("contour"),
		Ports:    []corev1.ServicePort{{Name: "xds", Protocol: corev1.ProtocolTCP, Port: xdsPort}},
	}}
}

func (s *site) envoyService() *corev1.Service {
	network := s.spec.Envoy.NetworkPublishing
	service := &corev1.Service{ObjectMeta: s.meta("envoy"), Spec: corev1.ServiceSpec{
		Selector:              s.selector("envoy"),
		Ports:                 slices.Clone(s.ports),
		IPFamilyPolicy:        network.IPFamilyPolicy,
		ExternalTrafficPolicy: cmp.Or(network.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyLocal),
	}}
	for key, value := range network.ServiceAnnotations {
		if key != gatewayAnnotation {
			service.Annotations[key] = value
		}
	}
	switch s.publishing() {
	case v1alpha1.LoadBalancerService:
		service.Spec.Type, service.Spec.LoadBalancerIP = corev1.ServiceTypeLoadBalancer, s.address
		if network.LoadBalancer.Scope == "Internal" {
			maps.Copy(service.Annotations, internalAnnotations[cmp.Or(network.LoadBalancer.Provider, "AWS")])
		}
	case v1alpha1.NodePortService:
		service.Spec.Type = corev1.ServiceTypeNodePort
		for i, port := range s.ports {
			service.Spec.Ports[i].NodePort = port.Port
		}
	case v1alpha1.ClusterIPService:
		service.Spec.Type, service.Spec.ExternalTrafficPolicy = corev1.ServiceTypeClusterIP, ""
	}
	return service
}
