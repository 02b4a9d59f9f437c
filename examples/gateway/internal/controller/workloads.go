package controller

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/examples/gateway/api/v1alpha1"
)

// The ports are Contour's defaults.
const (
	healthPort   = 8000
	xdsPort      = 8001
	readyPort    = 8002
	shutdownPort = 8090

	nobody = 65534
)

var (
	certsMount  = corev1.VolumeMount{Name: "certs", MountPath: "/certs", ReadOnly: true}
	configMount = corev1.VolumeMount{Name: "config", MountPath: "/config"}
	adminMount  = corev1.VolumeMount{Name: "admin", MountPath: "/admin"}

	namespaceVariable = fromField("CONTOUR_NAMESPACE", "metadata.namespace")
)

func (s *site) contourDeployment(config *corev1.ConfigMap) *appsv1.Deployment {
	spec := s.spec.Contour
	args := []string{
		"serve", "--incluster", "--xds-address=0.0.0.0", fmt.Sprint("--xds-port=", xdsPort),
		"--contour-cafile=/certs/ca.crt", "--contour-cert-file=/certs/tls.crt", "--contour-key-file=/certs/tls.key",
		"--config-path=/config/" + configFile,
		"--leader-election-resource-name=" + s.name("leader-elect"),
		"--envoy-service-name=" + s.name("envoy"),
	}
	// The CRD admits only plain words in these, so none can hold a $(VARIABLE).
	if spec.LogLevel == "debug" {
		args = append(args, "--debug")
	}
	if s.spec.IngressClassName != "" {
		args = append(args, "--ingress-class-name="+s.spec.IngressClassName)
	}
	if namespaces := s.watchedNamespaces(); namespaces != nil {
		args = append(args, "--watch-namespaces="+strings.Join(namespaces, ","))
	}
	if spec.DisabledFeatures == nil {
		spec.DisabledFeatures = []string{"tlsroutes", "tcproutes", "backendtlspolicies"}
	}
	for _, feature := range spec.DisabledFeatures {
		args = append(args, "--disable-feature="+feature)
	}

	pod := s.podTemplate("contour", spec.Pods, corev1.PodSpec{
		Containers: []corev1.Container{{
			Name: "contour", Image: s.images.Contour, Command: []string{"contour"}, Args: args,
			Env:            []corev1.EnvVar{namespaceVariable, fromField("POD_NAME", "metadata.name")},
			Ports:          []corev1.ContainerPort{{Name: "xds", Protocol: corev1.ProtocolTCP, ContainerPort: xdsPort}},
			Resources:      spec.Resources,
			VolumeMounts:   []corev1.VolumeMount{certsMount, configMount},
			LivenessProbe:  &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: httpGet(healthPort, "/healthz")}},
			ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(xdsPort)}}},
		}},
		Volumes: []corev1.Volume{s.certsVolume("contourcert"), {Name: configMount.Name, VolumeSource: corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: config.Name}},
		}}},
	})
	// Contour reads the file once, so a change has to replace the pods.
	pod.Annotations["gateway.truce.example/config-digest"] = fmt.Sprintf("%x", sha256.Sum256([]byte(config.Data[configFile])))
	return s.deployment("contour", spec.Pods, pod)
}

func (s *site) envoyWorkload() client.Object {
	spec := s.spec.Envoy
	emptyDir := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	pod := s.podTemplate("envoy", spec.Pods, corev1.PodSpec{
		InitContainers: []corev1.Container{{
			Name: "envoy-initconfig", Image: s.images.Contour, Command: []string{"contour"},
			Args: []string{
				"bootstrap", "/config/envoy.json", "--xds-address=" + s.name("contour"), fmt.Sprint("--xds-port=", xdsPort),
				"--xds-resource-version=v3", "--resources-dir=/config/resources",
				"--envoy-cafile=/certs/ca.crt", "--envoy-cert-file=/certs/tls.crt", "--envoy-key-file=/certs/tls.key",
			},
			Env:          []corev1.EnvVar{namespaceVariable},
			VolumeMounts: []corev1.VolumeMount{certsMount, configMount},
		}},
		// On shutdown Envoy's hook waits until the sidecar's has drained the connections.
		Containers: []corev1.Container{{
			Name: "envoy", Image: s.images.Envoy, Command: []string{"envoy"},
			Args: []string{
				"-c", "/config/envoy.json", "--service-cluster", "$(CONTOUR_NAMESPACE)", "--service-node", "$(ENVOY_POD_NAME)",
				"--log-level", cmp.Or(spec.LogLevel, "info"),
			},
			Env:            []corev1.EnvVar{namespaceVariable, fromField("ENVOY_POD_NAME", "metadata.name")},
			Resources:      spec.Resources,
			VolumeMounts:   []corev1.VolumeMount{certsMount, configMount, adminMount},
			ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: httpGet(readyPort, "/ready")}},
			Lifecycle:      &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{HTTPGet: httpGet(shutdownPort, "/shutdown")}},
		}, {
			Name: "shutdown-manager", Image: s.images.Contour, Command: []string{"/bin/contour"}, Args: []string{"envoy", "shutdown-manager"},
			VolumeMounts: []corev1.VolumeMount{adminMount},
			Lifecycle:    &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/bin/contour", "envoy", "shutdown"}}}},
		}},
		Volumes: []corev1.Volume{
			s.certsVolume("envoycert"), {Name: configMount.Name, VolumeSource: emptyDir}, {Name: adminMount.Name, VolumeSource: emptyDir},
		},
		AutomountServiceAccountToken:  new(false),
		TerminationGracePeriodSeconds: new(int64(300)),
	})
	if spec.WorkloadType == "Deployment" {
		return s.deployment("envoy", spec.Pods, pod)
	}
	return &appsv1.DaemonSet{ObjectMeta: s.meta("envoy"), Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: s.selector("envoy")},
		Template: pod,
	}}
}

func (s *site) deployment(role string, pods v1alpha1.Pods, template corev1.PodTemplateSpec) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: s.meta(role), Spec: appsv1.DeploymentSpec{
		Replicas: cmp.Or(pods.Replicas, new(int32(2))),
		Selector: &metav1.LabelSelector{MatchLabels: s.selector(role)},
		Template: template,
	}}
}

func (s *site) podTemplate(role string, pods v1alpha1.Pods, spec corev1.PodSpec) corev1.PodTemplateSpec {
	spec.ServiceAccountName = s.name(role)
	spec.NodeSelector, spec.Tolerations = pods.NodePlacement.NodeSelector, pods.NodePlacement.Tolerations
	spec.SecurityContext = &corev1.PodSecurityContext{RunAsNonRoot: new(true), RunAsUser: new(int64(nobody)), RunAsGroup: new(int64(nobody))}
	meta := s.metaIn("", "")
	maps.Copy(meta.Labels, s.selector(role))
	return corev1.PodTemplateSpec{ObjectMeta: meta, Spec: spec}
}

func (s *site) certsVolume(role string) corev1.Volume {
	return corev1.Volume{Name: certsMount.Name, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: s.name(role)}}}
}

func fromField(name, path string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: path}}}
}

func httpGet(port int32, path string) *corev1.HTTPGetAction {
	return &corev1.HTTPGetAction{Port: intstr.FromInt32(port), Path: path}
}
