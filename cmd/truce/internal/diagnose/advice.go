package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
)

// Advice is what to make of a cause.
type Advice struct {
	Summary      string `json:"summary"`
	Fix          string `json:"fix"`
	FixWithTruce string `json:"fixWithTruce"`
	// Check is set where `truce check` can bring the race about.
	Check string `json:"check,omitempty"`
}

// advise fits the cure to who wrote.
func (g *Group) advise() {
	c := g.cure()
	if g.Cause == FieldOwnership {
		c.fix, c.inGo = g.ownershipFix()
	}
	g.Advice = Advice{Summary: c.summary, Fix: c.fix, FixWithTruce: same}
	if g.Evidence == nil {
		g.Evidence = []string{}
	}
	switch w := g.Writer; {
	case g.isElection():
		g.Fix = "None, if it is rare: conflicts on a Lease or other lock are how candidates for leader learn that they lost, and how a holder learns that a timed-out renewal landed. " +
			"If leadership is lost often, look at the API server's latency."
		return
	case g.variant == logscan.NamespaceDeleting && logscan.Stem(g.Object.Resource) == "event":
		g.Fix = "None: this is harmless. Only an Event was lost, in a namespace that is going."
		return
	case w == Kubernetes:
		g.Fix = cmp.Or(g.componentFix(), c.fix)
		return
	case w.isTool():
		g.Fix = cmp.Or(g.toolFix(), c.fix)
		if w == Helm && g.has(inOperator) {
			g.Fix = "The write is that of Helm's library, inside the operator. " + g.Fix
			g.FixWithTruce = "The same: Helm's library has a client of its own."
		}
		return
	case w == Ansible || w == OtherLanguage:
		g.FixWithTruce = cmp.Or(c.proxy, same)
	default:
		g.Fix, g.FixWithTruce = strings.TrimSpace(c.fix+" "+c.inGo), cmp.Or(c.library, same)
		if g.has(loggedByReconciler) && namesAdoption(c.library) {
			g.FixWithTruce += " " + dropLogCall
		}
		if w != Go && c.proxy != "" {
			g.FixWithTruce = strings.TrimPrefix(g.FixWithTruce+" For a program in another language, "+c.proxy, same+" ")
		}
	}
	if g.Rule != "" || g.has(besideTruce|requeued) && namesAdoption(c.library) {
		g.FixWithTruce = g.alreadyWithTruce()
	}
	if c.check != "" {
		g.Check = "`truce check --setup CRDS -f OBJECT.yaml -- COMMAND` " + c.check + ", on a control plane of its own, and shows the write at fault if that does lasting harm."
	}
}

func namesAdoption(advice string) bool {
	return strings.Contains(advice, "truce.NewManager") || strings.Contains(advice, "truce.Reconciler")
}

const dropLogCall = "Your reconciler logs the error itself, and Truce cannot quiet that: return it without the log call."

func (g *Group) isElection() bool {
	isLock := g.Object.Resource == "leases.coordination.k8s.io" || g.has(byElector)
	return isLock && (g.Type == logscan.StaleVersion || g.Type == logscan.AlreadyExists && g.has(byElector))
}

// componentFix is for Kubernetes' own programs. It is empty where their conflict
// points to something that the user has to mend.
func (g *Group) componentFix() string {
	switch {
	case g.Cause == AlreadyExists && g.has(lasting):
		return "One of Kubernetes' own components needs this name, and another object has it. See who owns that one, and delete or rename it."
	case g.Cause == FieldOwnership || g.variant == logscan.Deleting:
		return ""
	case g.Cause == Binding:
		return "None: now and then this is harmless, and the scheduler moves on. If it is frequent, check that only one scheduler handles these Pods."
	case g.variant == logscan.NamespaceDeleting:
		return "None: this is harmless. One of Kubernetes' own components tried to replace what the namespace's deletion removed. " + namespaceHeld
	}
	return "None: this is harmless. One of Kubernetes' own components lost a race, and tries again by itself. " +
		"Only if the object never settles, look with `truce history --watch` for something that keeps changing it."
}

// alreadyWithTruce is for a program that uses Truce, so that advice to adopt it cures nothing.
func (g *Group) alreadyWithTruce() string {
	const (
		inUse     = "Truce is in use already"
		wrap      = "Wrap the reconciler in truce.Reconciler, which runs it again without an error."
		returnsIt = "truce.Reconciler returns a conflict that keeps recurring, or that comes with another error. For a write that must land, use truce.Mutate."
	)
	text := []string{inUse + "."}
	switch proxied := g.has(byProxy) || g.Writer == Ansible || g.Writer == OtherLanguage; {
	case proxied && g.Cause == OtherFields:
		return inUse + ". If no write depends on fields that others change, `truce run --merge` stores this one."
	case proxied:
		return inUse + ", and leaves this conflict for the program to retry."
	case g.Type == logscan.StaleVersion && g.Cause != Quota && g.Rule == "" && !g.has(requeued):
		return inUse + ", but this error names none of its rules, so the write most likely went through another client. Use the manager's, or give that clientset to a truce.Tracker."
	case g.variant == logscan.Condition:
		return inUse + ", so the other write was most likely another program's."
	case g.has(returned) && g.has(requeued):
		text = append(text, returnsIt)
	case g.has(returned):
		text = append(text, wrap, "If it is wrapped: "+returnsIt)
	case g.has(requeued):
		text = append(text, "truce.Reconciler ran the reconcile again, so nothing failed.")
	case g.has(loggedByReconciler):
		text = append(text, "No reconcile failed with this error.")
	default:
		text = append(text, "Under truce.Reconciler this error leads to a rerun, and is in the log only if your code logs it or it keeps recurring.")
	}
	if g.has(loggedByReconciler) {
		text = append(text, dropLogCall)
	}
	if g.Cause == OtherFields {
		text = append(text, mergeFor)
	}
	return strings.Join(text, " ")
}

// toolFix is for someone who has a manifest and a command, and no code. It is
// empty where the advice to a program serves them too.
func (g *Group) toolFix() string {
	const exported = "Remove metadata.resourceVersion from the manifest, and with it uid, creationTimestamp, managedFields and status, which an export with `kubectl get -o yaml` also has. Then run the command again."
	again := "Run it again."
	if g.has(inOperator) || g.Writer == GitOps {
		again = "Now and then this is harmless: the next sync tries again."
	}
	switch {
	case g.Cause == Quota:
		return again + " Create fewer objects at once under this quota."
	case g.Cause == AlreadyExists && g.Writer == Kubectl:
		return "If the object is yours, use `kubectl apply`, which creates or updates. If it is not, choose another name."
	case g.Cause == AlreadyExists:
		return "If the object is yours, import it into the tool or delete it, and run again. If it is not, choose another name."
	case g.variant == logscan.NamespaceDeleting:
		return "Wait until the namespace is gone, create it anew, and run again. " + namespaceHeld
	case g.variant == logscan.LateFinalizer:
		return "The manifest has a finalizer that the object has lost. Wait until the object is gone, and run again."
	case g.Type == logscan.UIDPrecondition || g.Cause == Recreated:
		return again + " If the manifest was exported from a cluster, first remove its metadata.uid and metadata.resourceVersion."
	case g.Type != logscan.StaleVersion:
		return ""
	case g.has(pinned):
		return exported
	}
	return again + " If it fails every time, the manifest or chart has a metadata.resourceVersion, as an exported one does: remove that."
}

// howToForce says how each writer takes fields over.
var howToForce = map[Writer]string{
	Kubectl:       "--force-conflicts",
	Helm:          "--force-conflicts",
	Terraform:     "force_conflicts = true",
	Pulumi:        "the annotation pulumi.com/patchForce",
	Ansible:       "force_conflicts under server_side_apply",
	OtherLanguage: "force=true on the request",
	Go:            "client.ForceOwnership",
}

func (g *Group) ownershipFix() (fix, inGo string) {
	owners, force := g.Owners, cmp.Or(howToForce[g.Writer], "the force option (--force-conflicts)")
	if g.Writer == Helm && g.has(inOperator) {
		force = "ForceConflicts on Helm's install or upgrade action"
	}
	if i := slices.IndexFunc(owners, isAutoscaler); i >= 0 {
		return fmt.Sprintf("Leave the number of replicas out of what you apply: %q is an autoscaler, or sets it for one. "+
			"Do not force while it is in there, as each apply would undo the scaling.", owners[i].Manager), ""
	}
	fix = "Leave the fields out of what you apply, or if they are meant to be yours, take them with " + force +
		". Do not take a field from an autoscaler or a running controller, which would set it back."
	if len(owners) == 0 {
		fix = "The rest of the message names the fields and their owner, as does `truce history KIND/NAME --owners`. " + fix
	}
	return fix, "In Go, fields that you never set come from a struct's zero values: send an apply configuration instead."
}

// isAutoscaler reports whether o scales the object by itself. kube-controller-manager
// runs the HorizontalPodAutoscaler, while `kubectl scale` is a person.
func isAutoscaler(o logscan.Owner) bool {
	name := strings.ToLower(o.Manager)
	named := strings.Contains(name, "autoscal") || strings.HasPrefix(name, "keda") || strings.HasPrefix(name, "vpa")
	scales := o.Subresource == "scale" && !isTool(o.Manager)
	replicas := slices.Contains(o.Fields, ".spec.replicas")
	return scales || replicas && (named || name == "kube-controller-manager" || name == "k3s")
}
