package diagnose

import (
	"slices"
	"strings"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
)

// These are the signs of Kubernetes' own components, and of the add-ons that come
// with a cluster, such as the CSI sidecars.
var (
	// componentPrograms begin the name of a pod, systemd unit or user agent.
	componentPrograms = []string{"kube-controller-manager", "kube-scheduler", "kube-apiserver", "kube-proxy", "kubelet", "cloud-controller-manager",
		"cluster-autoscaler", "csi-attacher", "csi-provisioner", "csi-resizer", "csi-snapshotter", "snapshot-controller", "k3s", "rke2", "microk8s"}

	// componentControllers are the names under which they report Events and log, less "-controller".
	componentControllers = strings.Fields(`attachdetach cidrAllocator cluster-autoscaler clusterrole-aggregation cronjob daemonset default-scheduler
		deployment disruption endpoint endpoint-slice endpoint-slice-mirroring endpoints endpointslice endpointslice-mirroring ephemeral-volume
		ephemeral_volume garbage-collector horizontal-pod-autoscaler job kubelet namespace node node-ipam node-lifecycle persistentvolume
		persistentvolume-attach-detach persistentvolume-binder persistentvolume-expander persistentvolume-protection persistentvolumeclaim-protection
		pod-garbage-collector replicaset replication replicationcontroller resource_claim resourceclaim resourcequota root-ca-certificate-publisher
		service-cidr serviceaccount serviceaccount-token snapshot statefulset taint-eviction ttl ttl-after-finished volume_expand`)

	// componentFiles are the source files, as klog names them, that an operator is unlikely to have too.
	componentFiles = strings.Fields(`attach_detach_controller available_controller bootstrapsigner clusterroleaggregation_controller
		cronjob_controllerv2 csi_handler daemon_controller default_binder disruption dynamicresources endpoints_controller endpointslice_controller
		endpointslicemirroring_controller expand_controller garbagecollector horizontal kubelet kubelet_node_status legacy_serviceaccount_token_cleaner
		namespaced_resources_deleter node_lifecycle_controller node_status_updater nodeinfomanager pod_workers pv_controller pv_controller_base
		pv_protection_controller pvc_protection_controller range_allocator repairip replica_set resource_quota_controller schedule_one
		serviceaccounts_controller servicecidrs_controller snapshot_controller snapshot_controller_base stateful_set stateful_set_control status_manager
		storage_rbac taint_eviction tokens_controller ttl_controller ttlafterfinished_controller volume_binding`)

	// componentPhrases stand in for files with ordinary names, and serve where a record has lost its header.
	componentPhrases = []string{"kube-controller-manager[", "kubelet[", "FailedToUpdateEndpoint", "FailedRescale", "FailedScheduling", "Failed to update endpoint ",
		"Error updating Endpoint Slices", "Error syncing deployment", "Error syncing endpoint", "Error syncing StatefulSet", "Error syncing job", "syncing job:",
		"Error syncing PodDisruptionBudget", "Plugin Failed", "Bind plugin", "Binding rejected", "Error scheduling pod", "rror updating node status",
		"ailed to update status for pod", "ailed to update lease", " in StatefulSet ", "Error creating: ", "SyncLoadBalancerFailed", "apf_controller.go:",
		"deletion of namespace ", "error processing service", "from kubernetes service", "Failed to ensure lease"}
)

// isComponent reports whether the names in c are those of one of Kubernetes' own programs.
func isComponent(c logscan.Conflict, program string) bool {
	if c.Request != nil {
		return hasPrefixIn(program, componentPrograms)
	}
	name, suffixed := strings.CutSuffix(c.Controller.Name, "-controller")
	// An operator calls its controller "deployment" or "job".
	isOwnName := suffixed || strings.ContainsAny(name, "-_A") || name == "kubelet"
	return isOwnName && slices.Contains(componentControllers, name) || slices.Contains(componentFiles, strings.TrimSuffix(c.Caller, ".go")) ||
		hasPrefixIn(program, componentPrograms)
}
