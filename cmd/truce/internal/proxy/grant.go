package proxy

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/truce-k8s/truce/internal/transport"
)

// A Grant is one program's access to the proxy. Its watches, its own writes and
// what merges hid from it are kept apart from those of other grants.
type Grant struct {
	proxy   *Proxy
	token   string
	handler Handler
	// ctx ends when the grant is revoked.
	ctx    context.Context
	revoke context.CancelFunc

	watches *watches
	writer  *transport.Writer
	// given is nil unless lists are looked at.
	given *givenVersions
}

// Grant returns a new token whose requests pass through middleware, the first
// being nearest to the program.
func (p *Proxy) Grant(middleware ...Middleware) *Grant {
	g := &Grant{proxy: p, token: rand.Text(), watches: newWatches()}
	if p.opts.Lists != IgnoreLists {
		g.given = newGivenVersions()
	}
	g.writer = transport.NewWriter(program{p, g.watches, newOwnVersions()})
	g.ctx, g.revoke = context.WithCancel(context.Background())
	g.handler = g.write
	for _, m := range slices.Backward(slices.Concat([]Middleware{g.noteReads}, middleware)) {
		next := g.handler
		g.handler = func(req *Request) (*http.Response, error) { return m(req, next) }
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.grants[sha256.Sum256([]byte(g.token))] = g
	return g
}

// Revoke makes the token worthless and ends the requests that are using it.
func (g *Grant) Revoke() {
	g.proxy.mu.Lock()
	defer g.proxy.mu.Unlock()
	delete(g.proxy.grants, sha256.Sum256([]byte(g.token)))
	g.revoke()
}

// Config returns the address, the authority and the token, with no rate limit.
func (g *Grant) Config() *rest.Config {
	return &rest.Config{
		Host: "https://" + g.proxy.address, BearerToken: g.token, QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: slices.Clone(g.proxy.authority)},
	}
}

// WriteKubeconfig creates a file that only its owner can read, with one context
// of the given name and namespace. The file must not exist; the caller removes it.
func (g *Grant) WriteKubeconfig(path, name, namespace string) error {
	cfg := g.Config()
	data, err := clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{name: {Server: cfg.Host, CertificateAuthorityData: cfg.CAData}},
		AuthInfos:      map[string]*api.AuthInfo{name: {Token: cfg.BearerToken}},
		Contexts:       map[string]*api.Context{name: {Cluster: name, AuthInfo: name, Namespace: namespace}},
		CurrentContext: name,
	})
	if err != nil {
		return fmt.Errorf("encoding the kubeconfig: %w", err)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_, err = file.Write(data)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return fmt.Errorf("writing the kubeconfig: %w", err)
	}
	return nil
}

// ServeOpen also serves the grant in plain HTTP and with no token, on a loopback
// port, until it is revoked. Every process that can reach the port then has the
// upstream credentials, so this must be the user's explicit choice. It returns
// the host and port.
func (g *Grant) ServeOpen(port int) (string, error) {
	listener, err := Listen(port)
	if err != nil {
		return "", err
	}
	server := newServer(func(w http.ResponseWriter, r *http.Request) {
		// A web page can make a browser send requests to loopback, under its own
		// origin or under a name that it has pointed there.
		host, _, _ := net.SplitHostPort(r.Host)
		if host != "localhost" && host != "127.0.0.1" || r.Header.Get("Origin") != "" {
			g.proxy.fail(w, "", apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("only for programs that address localhost")))
			return
		}
		g.serve(w, r)
	})
	context.AfterFunc(g.ctx, func() { _ = server.Close() })
	go server.Serve(listener) //nolint:errcheck // It ends with Close.
	return listener.Addr().String(), nil
}
