package diagnose

import (
	"hash/maphash"
	"regexp"
	"slices"
	"strings"
	"unicode"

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

const (
	// reconcilerError is what controller-runtime logs for a failed reconcile.
	reconcilerError = "Reconciler error"
	// These are the library's.
	requeueMessage = "Requeueing after a"
	observeMessage = "would have been merged"
)

// signs are what records show of a failed write, beyond the server's message.
type signs uint16

const (
	serverMessage      signs = 1 << iota // the log has a message, not only a status
	pinned                               // kubectl sent a manifest that has a resourceVersion
	creating                             // the record speaks of creating something
	inOperator                           // controller-runtime's logger wrote the record
	byElector                            // client-go's leader election did
	returned                             // the error ended a reconcile
	requeued                             // truce.Reconciler took it
	loggedByReconciler                   // the reconciler's own code logged it
	byProxy                              // `truce run` did
	besideTruce                          // other records of the process are Truce's
	lasting                              // it went on for longer than a cache lags
)

func (s signs) has(sign signs) bool { return s&sign != 0 }

// origin is what a record shows of the write that failed.
type origin struct {
	writer Writer
	signs
	// call is the same for the records of one log call in one reconcile.
	call uint64
}

var createWords = regexp.MustCompile(`(?i)creat(?:e|ing)|installation|post at`)

func originOf(c logscan.Conflict) origin {
	var o origin
	set := func(sign signs, shown bool) {
		if shown {
			o.signs |= sign
		}
	}
	set(pinned, strings.Contains(c.Text, "error when applying patch") && strings.Contains(c.Text, `"resourceVersion":"`))
	set(creating, strings.Contains(c.Text, "resourcequotas") && createWords.MatchString(c.Text))
	set(byElector, c.Caller == "leaderelection.go" || strings.Contains(c.Text, "leaderelection/"))
	set(byProxy, strings.Contains(c.Text, "truce: 409 on"))
	set(returned, strings.Contains(c.Text, reconcilerError))
	set(inOperator, o.has(returned) || c.Controller.Kind != "" || c.ReconcileID != "")
	set(requeued, strings.Contains(c.Text, requeueMessage))
	if c.ReconcileID != "" {
		set(loggedByReconciler, !o.has(returned|requeued) && !strings.Contains(c.Text, observeMessage))
		o.call = maphash.String(seed, strings.Map(withoutDigits, c.Text))
	}
	o.writer = writerOf(c, o.has(inOperator))
	return o
}

// withoutDigits drops what differs between two records of one call: the time, and the number of the try.
func withoutDigits(r rune) rune {
	if unicode.IsDigit(r) {
		return -1
	}
	return r
}

func writerOf(c logscan.Conflict, isOperator bool) Writer {
	program, text := c.Source, c.Text
	if c.Request != nil {
		program, text = strings.ToLower(c.Request.Agent), c.Request.Agent
	}
	// An operator may give its controller a built-in one's name, or log one's words.
	if !isOperator && isComponent(c, program) {
		return Kubernetes
	}
	for _, w := range writers {
		// Only these run inside an operator.
		if isOperator && w.writer != GitOps && w.writer != Helm && w.writer != Ansible {
			continue
		}
		if hasPrefixIn(program, w.programs) || containsAny(text, w.phrases) {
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

func containsAny(text string, phrases []string) bool {
	return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(text, p) })
}
