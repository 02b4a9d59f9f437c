package controller

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// portPrefixes has the protocols that Contour serves. Those with one prefix can share a port.
var portPrefixes = map[gatewayv1.ProtocolType]string{
	gatewayv1.HTTPProtocolType:  "http",
	gatewayv1.HTTPSProtocolType: "https",
	gatewayv1.TLSProtocolType:   "https",
	"projectcontour.io/https":   "https",
	gatewayv1.TCPProtocolType:   "tcp",
}

// listenerPorts returns a Service port for each distinct listener port, and why
// any listener got none. As in Contour, the earlier of two that clash wins.
func listenerPorts(listeners []gatewayv1.Listener) (ports []corev1.ServicePort, problems []string) {
	for _, listener := range listeners {
		prefix, supported := portPrefixes[listener.Protocol]
		if !supported {
			problems = append(problems, fmt.Sprintf("listener %s: protocol %s is not supported", listener.Name, listener.Protocol))
			continue
		}
		port := corev1.ServicePort{
			Name:       fmt.Sprintf("%s-%d", prefix, listener.Port),
			Protocol:   corev1.ProtocolTCP,
			Port:       listener.Port,
			TargetPort: intstr.FromInt32(envoyPort(listener.Port)),
		}
		switch i := slices.IndexFunc(ports, func(p corev1.ServicePort) bool { return p.TargetPort == port.TargetPort }); {
		case i < 0:
			ports = append(ports, port)
		case ports[i].Name != port.Name:
			problems = append(problems, fmt.Sprintf("listener %s: %s clashes with %s", listener.Name, port.Name, ports[i].Name))
		}
	}
	return ports, problems
}

// envoyPort is where Contour has Envoy listen for a listener's port: never on a privileged one.
func envoyPort(listener int32) int32 {
	port := (listener+8000-1)%65535 + 1
	if port < 1024 {
		port += 1023
	}
	return port
}
