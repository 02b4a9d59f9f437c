package truce

import (
	"cmp"
	"errors"

	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	adapter "github.com/truce-k8s/truce/internal/client"
)

// NewManager is ctrl.NewManager with a client whose reads show its own writes,
// and whose patches do not erase what their author never saw.
//
// With leader election, no reconcile reads anything from before the election, and
// leader-only work stops writing once the Lease has lapsed: see [ErrLeaseLapsed].
//
// NewClient and NewCache in options keep working, if they build on the config
// and options that they are given. A cache that is built without those, or set
// as Client.Cache.Reader, reads as it would without Truce, and a log line says so.
// Client.Cache.EnableReadYourWritesConsistency is superseded, and ignored.
func NewManager(config *rest.Config, options manager.Options, opts ...Option) (manager.Manager, error) {
	settings, err := newSettings(cmp.Or(options.Scheme, scheme.Scheme), opts)
	if err != nil {
		return nil, err
	}
	if config == nil {
		return nil, errors.New("truce: NewManager needs a rest.Config")
	}
	mgr, err := adapter.NewManager(config, options, settings.forAdapter())
	if err == nil {
		settings.announce(mgr.GetLogger())
	}
	return mgr, err
}
