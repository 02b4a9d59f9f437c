package operator

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Options are the settings that all runtimes share. Start from [DefaultOptions].
type Options struct {
	WatchesFile string
	// Namespaces hold the resources to run. None means all.
	Namespaces []string
	// ReconcilePeriod is zero for each runtime's own.
	ReconcilePeriod time.Duration
	Workers         int
	// ShutdownTimeout is zero for no wait, and negative for no limit.
	ShutdownTimeout time.Duration

	// MetricsAddress and ProbeAddress are turned off by "0", and empty for the first watch's runtime's own.
	MetricsAddress, ProbeAddress                   string
	MetricsSecure, MetricsRequireRBAC, EnableHTTP2 bool

	LeaderElect                  bool
	LeaseName, LeaseNamespace    string
	LeaseDuration, RenewDeadline time.Duration
}

// DefaultOptions returns what applies where no flag is given.
func DefaultOptions() Options {
	return Options{
		WatchesFile: "./watches.yaml", Workers: runtime.NumCPU(), ShutdownTimeout: 30 * time.Second,
		LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second,
	}
}

// oldFlags maps the former names of flags to the present ones.
var oldFlags = map[string]string{"metrics-addr": "metrics-bind-address", "enable-leader-election": "leader-elect"}

// AddFlags sets o to the defaults, and adds operator-sdk's flags. Call
// [Options.Complete] once they are parsed.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	*o = DefaultOptions()
	flags.StringVar(&o.WatchesFile, "watches-file", o.WatchesFile, "the `FILE` that says what to run for which kinds")
	flags.DurationVar(&o.ReconcilePeriod, "reconcile-period", 0, "how often to reconcile when nothing happens; 0 is never (default: 1m for a chart, 10h for Ansible)")
	flags.IntVar(&o.Workers, "max-concurrent-reconciles", o.Workers, "how many resources of one kind to work on at once")
	flags.DurationVar(&o.ShutdownTimeout, "graceful-shutdown-timeout", o.ShutdownTimeout, "how long to wait for running work at shutdown; 0 is not at all, and less is without end")
	flags.StringVar(&o.MetricsAddress, "metrics-bind-address", "", "serve /metrics on `ADDRESS`, or 0 for none (default: :8080 for a chart, :8443 for Ansible)")
	flags.StringVar(&o.ProbeAddress, "health-probe-bind-address", "", "serve /healthz and /readyz on `ADDRESS`, or 0 for none (default: :8081 for a chart, :6789 for Ansible)")
	flags.BoolVar(&o.MetricsSecure, "metrics-secure", false, "serve metrics over HTTPS")
	flags.BoolVar(&o.MetricsRequireRBAC, "metrics-require-rbac", false, "serve metrics only to those who may get /metrics; needs --metrics-secure")
	flags.BoolVar(&o.EnableHTTP2, "enable-http2", false, "allow HTTP/2 for metrics")
	flags.BoolVar(&o.LeaderElect, "leader-elect", false, "work only while holding a Lease")
	flags.StringVar(&o.LeaseName, "leader-election-id", "", "the Lease's `NAME` (default: $OPERATOR_NAME)")
	flags.StringVar(&o.LeaseNamespace, "leader-election-namespace", "", "the Lease's `NAMESPACE` (default: the operator's own)")
	flags.DurationVar(&o.LeaseDuration, "leader-elect-lease-duration", o.LeaseDuration, "how long others wait before they take an unrenewed Lease")
	flags.DurationVar(&o.RenewDeadline, "leader-elect-renew-deadline", o.RenewDeadline, "how long the leader tries to renew its Lease before it exits")
	flags.AddFlag(&pflag.Flag{Name: "leader-elect-resource-lock", Value: ignored{}, Hidden: true})
	for old, name := range oldFlags {
		alias := *flags.Lookup(name)
		alias.Name, alias.Hidden, alias.Deprecated = old, true, "use --"+name
		flags.AddFlag(&alias)
	}
}

// ignored is the value of a flag that is accepted only so that old manifests start.
type ignored struct{}

func (ignored) String() string   { return "" }
func (ignored) Set(string) error { return nil }
func (ignored) Type() string     { return "string" }

// never is a ReconcilePeriod that stands for none, as zero stands for the default.
const never time.Duration = -1

// leastRenewDeadline is client-go's bound: the 2 s between attempts, and their jitter.
const leastRenewDeadline = 2400 * time.Millisecond

// Complete checks the parsed flags, and adds what the environment says.
func (o *Options) Complete(flags *pflag.FlagSet, getenv func(string) string) error {
	for old, name := range oldFlags {
		if flags.Changed(old) && flags.Changed(name) {
			return fmt.Errorf("--%s is the former name of --%s: give only one", old, name)
		}
	}
	o.LeaseName = cmp.Or(o.LeaseName, getenv("OPERATOR_NAME"))
	switch {
	case o.MetricsRequireRBAC && !o.MetricsSecure:
		return errors.New("--metrics-require-rbac needs --metrics-secure, or tokens would travel in the clear")
	case o.LeaderElect && o.LeaseName == "":
		return errors.New("--leader-elect needs --leader-election-id, the name of the Lease")
	case o.LeaderElect && o.LeaseDuration <= o.RenewDeadline:
		return errors.New("--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline")
	case o.LeaderElect && o.RenewDeadline <= leastRenewDeadline:
		return fmt.Errorf("--leader-elect-renew-deadline must be longer than %s", leastRenewDeadline)
	}
	// operator-sdk reads both of these so.
	o.Workers = max(o.Workers, 1)
	if o.ReconcilePeriod <= 0 && flags.Changed("reconcile-period") {
		o.ReconcilePeriod = never
	}
	for namespace := range strings.SplitSeq(getenv("WATCH_NAMESPACE"), ",") {
		if namespace = strings.TrimSpace(namespace); namespace == "" || slices.Contains(o.Namespaces, namespace) {
			continue
		}
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return fmt.Errorf("WATCH_NAMESPACE: %q is not a namespace's name; separate several by commas", namespace)
		}
		o.Namespaces = append(o.Namespaces, namespace)
	}
	return nil
}

// Watches reports whether resources in namespace, or cluster-scoped ones for "", are ours.
func (o *Options) Watches(namespace string) bool {
	return namespace == "" || len(o.Namespaces) == 0 || slices.Contains(o.Namespaces, namespace)
}
