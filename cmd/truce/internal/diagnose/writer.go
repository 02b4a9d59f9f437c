package diagnose

import (
	"slices"
	"strings"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
)

// Writer is the sort of program whose write failed, as far as its log shows. It
// decides what advice can be followed.
type Writer string

// The writers. A record that shows none has the empty one.
const (
	Kubernetes Writer = "kubernetes" // one of its own components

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
	{GitOps, nil, []string{"one or more objects failed to apply", "dry-run failed"}},
	{Pulumi, []string{"pulumi"}, []string{"pulumi.com/", "Preview failed", "had an apply conflict", "failed to fully initialize or become live", "by the Kubernetes API server"}},
	{Terraform, []string{"terraform", "hashicorp"}, []string{"╷", ".tf line ", "failed to run apply", "apply the manifest for", "dry-run for '"}},
	{Helm, []string{"helm/"}, []string{"UPGRADE FAILED", "INSTALLATION FAILED", `msg="upgrade failed"`, "conflict occurred while applying object",
		`" with kind `, "failed to replace object", "server-side apply failed for object", "Helm install failed", "Helm upgrade failed", "Helm rollback failed",
		"failed to install release", "failed to upgrade release", "failed to install CRD", "warning: Hook p"}},
	{Kubectl, []string{"kubectl/", "kubectl.exe/"}, []string{"Error from server", "error when applying patch", "error when patching", "error when replacing",
		"error: Apply failed", "error: Operation cannot", "could not be patched", "Please review the fields above"}},
	{Ansible, nil, []string{"FAILED! =>", "failed: [localhost]", " object: b'"}},
	{Go, nil, []string{".go:", ") kubernetes/", "controller-runtime"}},
	{OtherLanguage, []string{"openapi-generator", "swagger-codegen", "fabric8", "okhttp", "kubernetes java", "kopf", "python", "node-fetch"}, []string{
		"Exception", ".java:", "io.fabric8.", "javaoperatorsdk", "Failure executing:", "-thread-",
		"Traceback (most", "HTTP response body", "Reason: Conflict", "kopf.", "aiohttp", "httpx", ".py\"", ".py:",
		"ApiError", "ErrorResponse", "object.ref=", ".rs:", "HttpError", "HTTP-Code", ".js:", ".ts:",
		"_client::", "kube::", "kube_runtime::", "Kubeclient::", "K8s::", ".rb:", ".php", "Client error: `", "K8s.Client", ".ex:", ".scala:", ".kt:", ".clj:", ".cs:line",
		"Pod creation failed"}},
}

func writerOf(c logscan.Conflict, shown signs) Writer {
	program := c.Source
	if c.Request != nil {
		program = strings.ToLower(c.Request.Agent)
	}
	// An operator can name a controller like a built-in one, or quote its messages, so signs of an operator win.
	isOperator := shown.has(inOperator)
	if !isOperator && (isComponent(c, program) || shown.has(saysComponent) && !shown.has(saysOtherThanGo)) {
		return Kubernetes
	}
	for i, w := range writers {
		// An operator can embed GitOps, Helm or Ansible code. The phrases of any other tool are chance matches in its
		// log.
		if isOperator && w.writer != GitOps && w.writer != Helm && w.writer != Ansible {
			continue
		}
		if shown.has(saysWriter<<i) || hasPrefixIn(program, w.programs) {
			return w.writer
		}
	}
	if isOperator {
		return Go
	}
	return ""
}

func hasPrefixIn(text string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(text, p) })
}
