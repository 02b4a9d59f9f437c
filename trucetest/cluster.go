package trucetest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/truce-k8s/truce/internal/controlplane"
)

// A Cluster is an API server that tests share. It starts when a test first
// needs it; do not change its fields after that.
//
// The binaries are those in KUBEBUILDER_ASSETS, those of an earlier build, or those
// that setup-envtest has stored. Otherwise they are built once from Go modules, which
// can outlast go test's ten minutes: run "truce sandbox --print-assets" beforehand.
type Cluster struct {
	// Config attaches to a server that is already running, such as an
	// envtest.Environment's, in place of starting one.
	Config *rest.Config
	// Scheme has the types of clients and managers. Nil means client-go's.
	Scheme *runtime.Scheme
	// CRDs are installed at the start, as are those in the files and folders of CRDPaths.
	CRDs     []*apiextensionsv1.CustomResourceDefinition
	CRDPaths []string
	// APIServerFlags are added to kube-apiserver's, as in "--feature-gates=WatchList=false".
	APIServerFlags []string
	// GarbageCollection also runs kube-controller-manager, so that dependents
	// go with their owner. Its first use builds one more binary.
	GarbageCollection bool
	// StandIns implies GarbageCollection, and makes workloads seem to run. Pods are bound, get
	// an address on loopback, become ready and finish deleting; Jobs complete; claims bind.
	StandIns bool
	// Lag makes every watch event of every [Env.Config] arrive this late, until a test
	// sets another lag for all resources with [Events.Lag].
	Lag time.Duration

	once  sync.Once
	err   error
	admin *rest.Config
	// plane is nil if the cluster is attached.
	plane *controlplane.ControlPlane
}

func (c *Cluster) start(t testing.TB) {
	t.Helper()
	c.once.Do(func() { c.err = c.connect() })
	if c.err != nil {
		t.Fatalf("trucetest: %v", c.err)
	}
}

func (c *Cluster) connect() (err error) {
	switch {
	case c.Config == nil:
		c.plane, err = controlplane.Start(context.Background(), controlplane.Options{
			Flags: c.APIServerFlags, GarbageCollection: c.GarbageCollection, StandIns: c.StandIns, Prepare: c.installCRDs, Progress: os.Stderr,
		})
		if err == nil {
			c.admin = c.plane.Config()
		}
		return err
	case len(c.APIServerFlags) > 0 || c.GarbageCollection || c.StandIns:
		return errors.New("Cluster.APIServerFlags, Cluster.GarbageCollection and Cluster.StandIns cannot be applied to the running server of Cluster.Config")
	}
	c.admin = rest.CopyConfig(c.Config)
	return c.installCRDs(c.admin)
}

func (c *Cluster) installCRDs(cfg *rest.Config) error {
	if len(c.CRDs)+len(c.CRDPaths) == 0 {
		return nil
	}
	return controlplane.InstallCRDs(cfg, c.CRDs, c.CRDPaths...)
}

// Stop ends the server, if the Cluster started one. Call it from TestMain, or
// from t.Cleanup for a Cluster that one test has to itself.
func (c *Cluster) Stop() {
	c.once.Do(func() { c.err = errors.New("the Cluster has been stopped") })
	if c.plane != nil {
		if err := c.plane.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, "trucetest: stop the control plane:", err)
		}
	}
}

// Restart stops the API server and starts it again with the same address and
// data. Every test that is using the cluster notices.
func (c *Cluster) Restart(t testing.TB) {
	t.Helper()
	if err := c.owned(t).RestartAPIServer(t.Context()); err != nil {
		t.Fatalf("trucetest: %v", err)
	}
}

// Compact makes etcd forget all past versions, of every test's objects. From
// Kubernetes 1.34 the watch cache goes on serving them for up to 15 seconds,
// unless Restart follows or the feature gate ListFromCacheSnapshot is off.
func (c *Cluster) Compact(t testing.TB) {
	t.Helper()
	if err := c.owned(t).Compact(t.Context()); err != nil {
		t.Fatalf("trucetest: %v", err)
	}
}

func (c *Cluster) owned(t testing.TB) *controlplane.ControlPlane {
	t.Helper()
	c.start(t)
	if c.plane == nil {
		t.Fatal("trucetest: the server of Cluster.Config is not ours to restart or compact")
	}
	return c.plane
}
