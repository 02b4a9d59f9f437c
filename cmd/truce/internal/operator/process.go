package operator

import (
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/truce-k8s/truce"
)

// A process is what the controllers of one [Run] share.
type process struct {
	// Discovery caches nothing.
	Discovery *discovery.DiscoveryClient

	clientConfig *rest.Config
	atExit       []func()
}

// ClientConfig returns what the manager's client is made from. The cache shows
// writes that are sent with it as it shows that client's.
func (p *process) ClientConfig() *rest.Config { return p.clientConfig }

// AtExit, called in Handler.Setup, has [Run] call cleanup before it returns. The
// time for a graceful shutdown is then over, or the Lease is lost.
func (p *process) AtExit(cleanup func()) { p.atExit = append(p.atExit, cleanup) }

func (p *process) newManager(cfg *rest.Config, options manager.Options) (manager.Manager, error) {
	options.NewClient = p.newClient
	mgr, err := truce.NewManager(cfg, options)
	if err == nil {
		p.Discovery, err = discovery.NewDiscoveryClientForConfigAndClient(cfg, mgr.GetHTTPClient())
	}
	return mgr, err
}

func (p *process) newClient(cfg *rest.Config, options client.Options) (client.Client, error) {
	p.clientConfig = cfg
	return client.New(cfg, options)
}

func (p *process) exit() {
	for _, cleanup := range p.atExit {
		cleanup()
	}
}
