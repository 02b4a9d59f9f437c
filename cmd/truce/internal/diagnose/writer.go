package diagnose

import (
	"regexp"
	"slices"
	"strings"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
)

// Writer is the sort of program whose write failed, as far as its log shows. It
// decides what advice can be followed.
type Writer string

// The writers. A record that shows none has the empty one.
const (
	Kubernetes Writer = "kubernetes" // one of its own controllers

	Kubectl   Writer = "kubectl"
	Helm      Writer = "helm"
	Terraform Writer = "terraform"
	Pulumi    Writer = "pulumi"
	GitOps    Writer = "gitops" // Argo CD or Flux

	Ansible       Writer = "ansible"
	Go            Writer = "go"
	OtherLanguage Writer = "other-language"
)

// isTool reports whether w is a finished program that applies manifests, so that there is no code to change.
func (w Writer) isTool() bool {
	return w == Kubectl || w == Helm || w == Terraform || w == Pulumi || w == GitOps
}

// writers has the signs of each writer. The first that fits counts, so a tool
// comes before the languages that it may be run from or written in.
var writers = []struct {
	writer Writer
	// programs begin the name of its pod, systemd unit or user agent.
	programs []string
	// phrases are in its records, or in its user agent.
	phrases []string
}{
	{Kubernetes, []string{"kube-controller-manager", "kube-scheduler", "kube-apiserver", "kubelet", "cloud-controller-manager"}, []string{
		"kube-controller-manager[", "kubelet[", "FailedToUpdateEndpoint", "FailedRescale", "Failed to update endpoint ", "Error updating Endpoint Slices",
		"Error syncing deployment", "Error syncing endpoint", "Error syncing StatefulSet",
		" replica_set.go:", " stateful_set.go:", " daemon_controller.go:", " endpointslice_controller.go:", " cronjob_controllerv2.go:", " horizontal.go:",
		" garbagecollector.go:", " pv_controller.go:", " pv_controller_base.go:", " pvc_protection_controller.go:", " pv_protection_controller.go:",
		" node_lifecycle_controller.go:", " resource_quota_controller.go:", " tokens_controller.go:", " kubelet_node_status.go:", " schedule_one.go:"}},
	{GitOps, nil, []string{"one or more objects failed to apply", "dry-run failed"}},
	{Pulumi, []string{"pulumi"}, []string{"pulumi.com/", "Preview failed", "had an apply conflict", "failed to fully initialize or become live", "by the Kubernetes API server"}},
	{Terraform, []string{"terraform", "hashicorp"}, []string{"╷", ".tf line ", "failed to run apply", "apply the manifest for", "dry-run for '"}},
	{Helm, []string{"helm/"}, []string{"UPGRADE FAILED", "INSTALLATION FAILED", `msg="upgrade failed"`, "conflict occurred while applying object"}},
	{Kubectl, []string{"kubectl/", "kubectl.exe/"}, []string{"Error from server", "error when applying patch", "error when patching", "error when replacing",
		"error: Apply failed", "error: Operation cannot", "could not be patched", "Please review the fields above"}},
	{Ansible, nil, []string{"FAILED! =>", "failed: [localhost]", " object: b'"}},
	{Go, nil, []string{".go:", ") kubernetes/"}},
	{OtherLanguage, []string{"openapi-generator", "swagger-codegen", "fabric8", "okhttp", "kubernetes java", "kopf", "python", "node-fetch"}, []string{
		"Exception", ".java:", "io.fabric8.", "javaoperatorsdk", "Failure executing:", "-thread-", // and .NET
		"Traceback (most", "HTTP response body", "Reason: Conflict", "kopf.", "aiohttp", "httpx", ".py\"", ".py:",
		"ApiError", "ErrorResponse", "object.ref=", ".rs:", "HttpError", "HTTP-Code", ".js:", ".ts:"}},
}

// reconcilerError is what controller-runtime logs for a failed reconcile.
const reconcilerError = "Reconciler error"

// builtinControllers are the names under which Kubernetes' own controllers report Events and log.
var builtinControllers = []string{"attachdetach-controller", "cronjob-controller", "daemonset-controller", "default-scheduler", "deployment-controller",
	"endpoint-controller", "endpoint-slice-controller", "endpoint-slice-mirroring-controller", "garbage-collector-controller", "horizontal-pod-autoscaler",
	"job-controller", "kubelet", "node-controller", "persistentvolume-controller", "replicaset-controller", "replication-controller", "statefulset-controller"}

// origin is what a record shows of the write that failed.
type origin struct {
	writer Writer
	// pinned is set if kubectl sent a manifest that has a resourceVersion.
	pinned bool
	// creating is set if the record speaks of creating something.
	creating bool
}

var createWords = regexp.MustCompile(`(?i)creat(?:e|ing)|installation|post at`)

func originOf(c logscan.Conflict) origin {
	return origin{
		writer:   writerOf(c),
		pinned:   strings.Contains(c.Text, "error when applying patch") && strings.Contains(c.Text, `"resourceVersion":"`),
		creating: strings.Contains(c.Text, "resourcequotas") && createWords.MatchString(c.Text),
	}
}

func writerOf(c logscan.Conflict) Writer {
	program, text := c.Source, c.Text
	if c.Request != nil {
		program, text = strings.ToLower(c.Request.Agent), c.Request.Agent
	}
	// An operator may give its controller a built-in one's name, or log one's words.
	isOperator := c.Controller.Kind != "" || strings.Contains(c.Text, reconcilerError)
	if !isOperator && c.Request == nil && slices.Contains(builtinControllers, c.Controller.Name) {
		return Kubernetes
	}
	for _, w := range writers {
		if isOperator && w.writer != GitOps && w.writer != Ansible {
			continue
		}
		if slices.ContainsFunc(w.programs, func(p string) bool { return strings.HasPrefix(program, p) }) ||
			slices.ContainsFunc(w.phrases, func(p string) bool { return strings.Contains(text, p) }) {
			return w.writer
		}
	}
	if isOperator {
		return Go
	}
	return ""
}
