package check

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/truce-k8s/truce/cmd/truce/internal/proxy"
	"github.com/truce-k8s/truce/cmd/truce/internal/proxy/child"
	"github.com/truce-k8s/truce/internal/controlplane"
)

// A process is one life of the command, with the proxy that it talks to. A crash ends both.
type process struct {
	cmd    *exec.Cmd
	proxy  *proxy.Proxy
	output controlplane.Tail
	// killed is set before the run ends the process. No write of its gets through after that.
	killed atomic.Bool
	exited chan struct{}
	// asked has the requests that it has made, without their names. The run's mutex guards it.
	asked map[request]bool
}

type request struct {
	verb     string
	resource schema.GroupResource
}

func (r *run) startProcess(ctx context.Context) (_ *process, err error) {
	p := &process{exited: make(chan struct{}), asked: map[request]bool{}}
	upstream := rest.CopyConfig(r.cluster.config)
	upstream.Wrap(func(server http.RoundTripper) http.RoundTripper {
		return r.injector.Wrap(tap{r, theCommand, p, serviceFilter{server, r.checker.note}})
	})
	if p.proxy, err = proxy.Start(proxy.Options{Upstream: upstream}); err != nil {
		return nil, err
	}
	kubeconfig := filepath.Join(r.dir, "home", ".kube", "config")
	_ = os.Remove(kubeconfig) // It is that of the last process, if there was one.
	if err = p.proxy.Grant().WriteKubeconfig(kubeconfig, controlplane.ContextName, namespace); err == nil {
		args := r.checker.Command
		p.cmd = r.cluster.plane.Command(context.WithoutCancel(ctx), args[0], args[1:]...)
		p.cmd.Env = append(child.Environment(os.Environ(), kubeconfig, ""), "HOME="+filepath.Join(r.dir, "home"), "TMPDIR="+filepath.Join(r.dir, "tmp"))
		p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = &p.output, &p.output, time.Second
		err = p.cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting the command: %w", err), p.proxy.Close())
	}
	go func() {
		_ = p.cmd.Wait()   // ProcessState has how it ended.
		_ = p.cmd.Cancel() // This ends what it has left running.
		close(p.exited)
	}()
	return p, nil
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// kill returns at once, so that it can be called from within a request.
func (p *process) kill() {
	if !p.killed.Swap(true) && !p.hasExited() {
		_ = p.cmd.Cancel() // It may just have exited.
	}
}

func (p *process) stop() {
	p.kill()
	<-p.exited
	_ = p.proxy.Close() // Nobody is left to use it.
}

// makeFolders gives the command a home and a temporary folder of its own.
//
// The home has links to all that is in the user's but .kube, since many programs read
// ~/.kube/config whatever KUBECONFIG says. The temporary folder has a certificate where
// controller-runtime's webhook server, which nobody calls here, needs one to start.
func makeFolders(dir string) error {
	certificates := filepath.Join(dir, "tmp", "k8s-webhook-server", "serving-certs")
	pair, err := webhookCertificate()
	if err = errors.Join(err, os.MkdirAll(filepath.Join(dir, "home", ".kube"), 0o700), os.MkdirAll(certificates, 0o700)); err != nil {
		return err
	}
	for name, content := range pair {
		err = errors.Join(err, os.WriteFile(filepath.Join(certificates, name), content, 0o600))
	}
	home, _ := os.UserHomeDir()
	entries, _ := os.ReadDir(home) // With no home there is nothing to link to.
	for _, entry := range entries {
		if entry.Name() != ".kube" {
			err = errors.Join(err, os.Symlink(filepath.Join(home, entry.Name()), filepath.Join(dir, "home", entry.Name())))
		}
	}
	return err
}

var webhookCertificate = sync.OnceValues(func() (map[string][]byte, error) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", nil, nil)
	return map[string][]byte{"tls.crt": certificate, "tls.key": key}, err
})
