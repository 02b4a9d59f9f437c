package controller

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	certificateLife = 365 * 24 * time.Hour
	renewBefore     = 30 * 24 * time.Hour
	caKey           = "ca.crt"
)

// certificates are the data of the two Secrets by which Contour and Envoy trust
// each other. The CA's key is thrown away, so they are replaced together.
type certificates struct {
	contour, envoy map[string][]byte
	renewAt        time.Time
}

// certificates returns the stored ones while they are good, and else new ones.
func (r *GatewayReconciler) certificates(ctx context.Context, s *site) (certificates, error) {
	get := func(role string, into *corev1.Secret) error {
		return r.getChild(ctx, s.gateway, client.ObjectKey{Namespace: s.gateway.Namespace, Name: s.name(role)}, into)
	}
	var contour, envoy corev1.Secret
	if err := errors.Join(get("contourcert", &contour), get("envoycert", &envoy)); err != nil {
		return certificates{}, err
	}
	if stored, good := checkCertificates(contour.Data, envoy.Data, time.Now()); good {
		return stored, nil
	}
	return issueCertificates(time.Now())
}

// checkCertificates also finds a pair of which only one was replaced before a crash.
func checkCertificates(contour, envoy map[string][]byte, now time.Time) (certs certificates, good bool) {
	roots := x509.NewCertPool()
	if !bytes.Equal(contour[caKey], envoy[caKey]) || !roots.AppendCertsFromPEM(contour[caKey]) {
		return certs, false
	}
	certs = certificates{contour: contour, envoy: envoy}
	for name, data := range map[string]map[string][]byte{"contour": contour, "envoy": envoy} {
		pair, err := tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
		if err != nil {
			return certs, false
		}
		options := x509.VerifyOptions{Roots: roots, DNSName: name, CurrentTime: now.Add(renewBefore), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
		if _, err := pair.Leaf.Verify(options); err != nil {
			return certs, false
		}
		certs.renewAt = pair.Leaf.NotAfter.Add(-renewBefore)
	}
	return certs, true
}

func issueCertificates(now time.Time) (certificates, error) {
	notBefore, notAfter := now.Add(-time.Hour), now.Add(certificateLife) // Clocks differ.
	signer, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return certificates{}, err
	}
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Contour xDS CA"}, NotBefore: notBefore, NotAfter: notAfter,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	sign := func(template *x509.Certificate, key *ecdsa.PrivateKey) ([]byte, error) {
		der, err := x509.CreateCertificate(rand.Reader, template, ca, key.Public(), signer)
		return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), err
	}
	caPEM, err := sign(ca, signer)
	if err != nil {
		return certificates{}, err
	}
	issue := func(name string, usage x509.ExtKeyUsage) (map[string][]byte, error) {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return nil, err
		}
		keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
		certPEM, err := sign(&x509.Certificate{
			Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, NotBefore: notBefore, NotAfter: notAfter,
			KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{usage},
		}, key)
		return map[string][]byte{caKey: caPEM, corev1.TLSCertKey: certPEM, corev1.TLSPrivateKeyKey: keyPEM}, errors.Join(keyErr, err)
	}
	// Envoy demands the name "contour", whatever the Service is called.
	contour, contourErr := issue("contour", x509.ExtKeyUsageServerAuth)
	envoy, envoyErr := issue("envoy", x509.ExtKeyUsageClientAuth)
	return certificates{contour, envoy, notAfter.Add(-renewBefore)}, errors.Join(contourErr, envoyErr)
}
