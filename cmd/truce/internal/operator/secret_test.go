package operator

import (
	"flag"
	"io"
	"testing"

	"github.com/spf13/pflag"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
)

func TestNoLogLevelReachesThatOfRequestBodies(t *testing.T) {
	for given, want := range map[string]int{"info": 0, "debug": 1, "7": 7, "8": 7, "+10": 7, "127": 7, "300": 7} {
		var options zap.Options
		logFlags, flags := flag.NewFlagSet("", flag.ContinueOnError), pflag.NewFlagSet("", pflag.ContinueOnError)
		options.BindFlags(logFlags)
		flags.AddGoFlagSet(logFlags)
		if err := flags.Set("zap-log-level", given); err != nil {
			t.Fatal(err)
		}
		if err := KeepBodiesOutOfLog(flags); err != nil {
			t.Fatal(err)
		}
		if logger := zap.New(zap.UseFlagOptions(&options), zap.WriteTo(io.Discard)); !logger.V(want).Enabled() || logger.V(want+1).Enabled() {
			t.Errorf("--zap-log-level=%s does not log up to level %d", given, want)
		}
	}
}
