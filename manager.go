package truce

import (
	"errors"

	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	adapter "github.com/truce-k8s/truce/internal/client"
)

// NewManager is ctrl.NewManager with a client whose reads show its own writes,
// and whose updates are merged where they do not meet another writer's.
//
// With leader election, no read returns anything from before the election, and writes
// stop once the Lease has lapsed: see [ErrLeaseLapsed].
//
// NewClient and NewCache in options keep working, if they build on the config
// and options that they are given. A cache that is built without those, or set
// as Client.Cache.Reader, reads as it would without Truce, and a log line says so.
// Client.Cache.EnableReadYourWritesConsistency is superseded, and ignored.
func NewManager(config *rest.Config, options manager.Options, opts ...Option) (manager.Manager, error) {
	types := options.Scheme
	if types == nil {
		types = scheme.Scheme
	}
	settings, err := newSettings(types, opts)
	if err != nil {
		return nil, err
	}
	if config == nil {
		return nil, errors.New("truce: NewManager needs a rest.Config")
	}
	return adapter.NewManager(config, options, settings.forAdapter())
}
