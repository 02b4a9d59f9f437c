package operator

import (
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
)

func parse(args string, environment map[string]string) (Options, error) {
	var o Options
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	o.AddFlags(flags)
	if err := flags.Parse(strings.Fields(args)); err != nil {
		return o, err
	}
	err := o.Complete(flags, func(name string) string { return environment[name] })
	return o, err
}

func TestOldFlagsAndTheEnvironment(t *testing.T) {
	got, err := parse("--metrics-addr=127.0.0.1:1 --enable-leader-election --leader-elect-resource-lock configmaps --reconcile-period=0",
		map[string]string{"OPERATOR_NAME": "lock", "WATCH_NAMESPACE": "a, b,,a"})
	if err != nil {
		t.Fatal(err)
	}
	want, _ := parse("", nil)
	want.MetricsAddress, want.LeaderElect, want.LeaseName, want.Namespaces, want.ReconcilePeriod = "127.0.0.1:1", true, "lock", []string{"a", "b"}, never
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestNumbersBelowTheRangeMeanWhatTheyDoToOperatorSDK(t *testing.T) {
	got, err := parse("--max-concurrent-reconciles=0 --reconcile-period=-1s", nil)
	if err != nil || got.Workers != 1 || got.ReconcilePeriod != never {
		t.Errorf("got %d workers, the period %s and the error %v", got.Workers, got.ReconcilePeriod, err)
	}
}

func TestBadOptions(t *testing.T) {
	for args, want := range map[string]string{
		"--metrics-addr=0 --metrics-bind-address=0": "give only one",
		"--enable-leader-election --leader-elect":   "give only one",
		"--metrics-require-rbac":                    "needs --metrics-secure",
		"--leader-elect":                            "needs --leader-election-id",
		"--leader-elect --leader-election-id=a --leader-elect-renew-deadline=2s": "must be longer than 2.4s",
		"": `WATCH_NAMESPACE: "a;b"`,
	} {
		if _, err := parse(args, map[string]string{"WATCH_NAMESPACE": "a;b"}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
