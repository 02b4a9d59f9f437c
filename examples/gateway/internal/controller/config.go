package controller

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/json"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/yaml"
)

const configFile = "contour.yaml"

// configMap holds Contour's configuration file. It is encoded, not filled into a
// template, so that no value can become a key.
func (s *site) configMap() (*corev1.ConfigMap, error) {
	settings := map[string]any{}
	if seed := s.spec.RuntimeSettings; seed != nil && len(seed.Raw) > 0 {
		if err := json.Unmarshal(seed.Raw, &settings); err != nil {
			return nil, reject(gatewayv1.GatewayReasonInvalidParameters, "runtimeSettings: %v", err)
		}
	}
	settings["gateway"] = map[string]any{"gatewayRef": map[string]string{"namespace": s.gateway.Namespace, "name": s.gateway.Name}}
	settings["envoy-service-namespace"] = s.gateway.Namespace
	settings["envoy-service-name"] = s.name("envoy")
	settings["enableExternalNameService"] = s.spec.EnableExternalNameService
	text, err := yaml.Marshal(settings)
	return &corev1.ConfigMap{ObjectMeta: s.meta("contourconfig"), Data: map[string]string{configFile: string(text)}}, err
}
