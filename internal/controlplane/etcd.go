package controlplane

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"

	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/truce-k8s/truce/internal/certificate"
)

// etcdAccess is how this process reaches etcd.
type etcdAccess struct {
	url    *url.URL
	client *http.Client
}

// secureEtcd makes etcd demand a certificate that is kept in dir, and gives it to the
// API server. Any user of the machine can reach a loopback port, and etcd has every Secret.
func secureEtcd(dir string, store *envtest.Etcd, server *envtest.APIServer) (etcdAccess, error) {
	file := filepath.Join(dir, "etcd.pem")
	config, err := writeIdentity(file)
	if err != nil {
		return etcdAccess{}, fmt.Errorf("make etcd's certificate: %w", err)
	}
	// envtest asks for etcd's health with no certificate, so that has a port of its own, which serves no data.
	health, data := &url.URL{Scheme: "http"}, &url.URL{Scheme: "https"}
	for _, u := range []*url.URL{health, data} {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return etcdAccess{}, fmt.Errorf("find a port for etcd: %w", err)
		}
		defer listener.Close() //nolint:errcheck // It only keeps the two ports apart.
		u.Host = listener.Addr().String()
	}
	store.URL = health
	args := store.Configure().
		Set("listen-metrics-urls", health.String()).
		Set("listen-client-urls", data.String()).
		Set("advertise-client-urls", data.String()).
		Set("listen-peer-urls", "https://127.0.0.1:0")
	for _, side := range []string{"", "peer-"} {
		args.Set(side+"cert-file", file).Set(side+"key-file", file).Set(side+"trusted-ca-file", file+".crt").Set(side+"client-cert-auth", "true")
	}
	server.Configure().Set("etcd-servers", data.String()).Set("etcd-cafile", file+".crt").Set("etcd-certfile", file).Set("etcd-keyfile", file)

	return etcdAccess{data, &http.Client{Transport: &http.Transport{TLSClientConfig: config}}}, nil
}

// writeIdentity writes a new certificate with its key to file, and their authority
// to file.crt. It returns the configuration of a client that uses both.
func writeIdentity(file string) (*tls.Config, error) {
	identity, authority, err := certificate.New()
	if err != nil {
		return nil, err
	}
	key, err := keyutil.MarshalPrivateKeyToPEM(identity.PrivateKey)
	if err != nil {
		return nil, err
	}
	withKey := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: identity.Certificate[0]}), key...)
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{identity}}
	config.RootCAs.AppendCertsFromPEM(authority)
	return config, errors.Join(os.WriteFile(file, withKey, 0o600), os.WriteFile(file+".crt", authority, 0o600))
}
