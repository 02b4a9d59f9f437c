package operator

import (
	"os"
	"strconv"
	"sync"

	"github.com/spf13/pflag"

	"github.com/truce-k8s/truce/cmd/truce/internal/redact"
)

// OwnCredentials returns the credentials in the operator's environment, which
// charts get by overrideValues and roles by lookup.
var OwnCredentials = sync.OnceValue(func() []string { return redact.EnvironmentCredentials(os.Environ()) })

// KeepBodiesOutOfLog lowers the parsed flag --zap-log-level to 7 if it is above. From
// 8 on, client-go logs the body of each request and response, a Secret's too.
func KeepBodiesOutOfLog(flags *pflag.FlagSet) error {
	const name, highest = "zap-log-level", 7
	if level, err := strconv.Atoi(flags.Lookup(name).Value.String()); err == nil && level > highest {
		return flags.Set(name, strconv.Itoa(highest))
	}
	return nil
}
