package proxy

import (
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"

	"github.com/truce-k8s/truce/cmd/truce/internal/redact"
	"github.com/truce-k8s/truce/internal/certificate"
	"github.com/truce-k8s/truce/internal/wire"
)

// Options configure a proxy. The callbacks may be nil. They run on the goroutines
// of requests, so concurrently, and delay the response.
type Options struct {
	// Upstream is the API server, and the credentials that are lent.
	Upstream *rest.Config
	// Port is on 127.0.0.1. Zero picks a free one.
	Port int
	// Hold bounds the wait of a write's response for its event. Zero turns it off.
	Hold time.Duration
	// Lists is what to do about a patch that would erase another's item of a shared list.
	Lists ListMode
	// Trace asks the server for the versions behind a conflict that did not pass
	// through, so that [Proxy.History] has the very write that won. It also has
	// that history hide the values of every Secret that passes.
	Trace bool
	// DisconnectOn is the error with which Upstream's transport asks for the
	// program's connection to be broken. Any other becomes a 5xx.
	DisconnectOn error

	// OnRequest is told the status code of each request. The verb is empty for
	// one that is not about a resource, or has no valid token.
	OnRequest func(verb wire.Verb, code int)
	// OnWrite is told of each write that succeeded, dry runs aside.
	OnWrite func(Write)
	// OnConflict is told of each conflict, merged or not.
	OnConflict func(Conflict)
	// OnLoss is told of each guarded patch that met another's change to a list.
	OnLoss func(Loss)
}

// A ListMode applies to finalizers, owners, conditions and a Node's taints.
type ListMode int

// ObserveLists only reports a loss to Options.OnLoss. GuardLists also prevents it where it can.
const (
	IgnoreLists ListMode = iota
	ObserveLists
	GuardLists
)

// A Proxy is a running server. It is safe for concurrent use.
type Proxy struct {
	opts      Options
	upstream  *upstream
	versions  *versionStore
	deletions deletions
	// secrets has the values of the Secrets that have passed, if Options.Trace is set.
	secrets   redact.Secrets
	server    *http.Server
	address   string
	authority []byte

	mu sync.RWMutex
	// grants are found by their token's hash, so that timing tells nothing of a token.
	grants map[[sha256.Size]byte]*Grant
}

// knownBytes is the budget for the newest version of each object that has passed.
const knownBytes = 32 << 20

// quiet takes net/http's complaints, which are about clients that went away.
var quiet = log.New(io.Discard, "", 0)

// Start serves until Close. It does not contact the API server.
func Start(opts Options) (*Proxy, error) {
	upstream, err := newUpstream(opts.Upstream)
	if err != nil {
		return nil, err
	}
	identity, authority, err := certificate.New()
	if err != nil {
		return nil, fmt.Errorf("making the proxy's certificate: %w", err)
	}
	listener, err := Listen(opts.Port)
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		opts: opts, upstream: upstream, versions: newVersionStore(knownBytes),
		deletions: deletions{after: lru.New(maxDeletions)},
		address:   listener.Addr().String(), authority: authority,
		grants: map[[sha256.Size]byte]*Grant{},
	}
	p.server = newServer(p.authenticate)
	p.server.TLSConfig = &tls.Config{Certificates: []tls.Certificate{identity}, MinVersion: tls.VersionTLS12}
	go p.server.ServeTLS(listener, "", "") //nolint:errcheck // It ends with Close.
	return p, nil
}

// Listen opens a port on loopback. Zero picks a free one.
func Listen(port int) (net.Listener, error) {
	if port < 0 || port > 65535 {
		return nil, fmt.Errorf("port %d is not between 0 and 65535", port)
	}
	return net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
}

func newServer(handler http.HandlerFunc) *http.Server {
	return &http.Server{Handler: handler, ReadHeaderTimeout: 30 * time.Second, ErrorLog: quiet}
}

// Address returns the host and port that the proxy listens on.
func (p *Proxy) Address() string { return p.address }

// Close revokes every grant and stops listening.
func (p *Proxy) Close() error {
	p.mu.Lock()
	for _, g := range p.grants {
		g.revoke()
	}
	clear(p.grants)
	p.mu.Unlock()
	if err := p.server.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

func (p *Proxy) authenticate(w http.ResponseWriter, r *http.Request) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	p.mu.RLock()
	g := p.grants[sha256.Sum256([]byte(strings.TrimSpace(token)))]
	p.mu.RUnlock()
	if g == nil || !strings.EqualFold(scheme, "Bearer") {
		p.fail(w, "", apierrors.NewUnauthorized("Unauthorized"))
		return
	}
	g.serve(w, r)
}
