package controlplane

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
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
	identity, err := writeIdentity(file)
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

	trusted := x509.NewCertPool()
	trusted.AddCert(identity.Leaf)
	config := &tls.Config{RootCAs: trusted, Certificates: []tls.Certificate{identity}}
	return etcdAccess{data, &http.Client{Transport: &http.Transport{TLSClientConfig: config}}}, nil
}

// writeIdentity makes a self-signed certificate for both ends of a loopback
// connection. It writes that with its key to file, and alone to file.crt.
func writeIdentity(file string) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "etcd"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return tls.Certificate{}, err
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	if err := os.WriteFile(file+".crt", certPEM, 0o600); err != nil {
		return tls.Certificate{}, err
	}
	if err := os.WriteFile(file, append(keyPEM, certPEM...), 0o600); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(certPEM, keyPEM)
}
