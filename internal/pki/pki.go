// Package pki makes and checks a cluster's certificates. Every node holds the
// CA's key and issues its own, so none is stored and none has to be renewed by hand.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"net"
	"sync"
	"time"
)

const (
	day      = 24 * time.Hour
	caLife   = 100 * 365 * day
	leafLife = 90 * day
	// nodeSubject tells a peer certificate from one for the client port.
	nodeSubject = "ruche node"
)

// Key is a private key.
type Key struct {
	private *ecdsa.PrivateKey
}

// NewKey makes a random key.
func NewKey() (Key, error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return Key{private}, err
}

// ParseKey reads what PEM wrote.
func ParseKey(data []byte) (Key, error) {
	block, _ := pem.Decode(data)
	if block == nil {
		return Key{}, errors.New("it holds no PEM key")
	}
	private, err := x509.ParseECPrivateKey(block.Bytes)
	return Key{private}, err
}

// PEM returns the key for a file that only its owner can read.
func (k Key) PEM() []byte {
	// This fails only for a curve that NewKey and ParseKey do not make.
	der, _ := x509.MarshalECPrivateKey(k.private)
	return pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})
}

// NodeID is the id of the node that holds this key. A node that has lost its
// folder has lost the key, so it cannot come back as its old self.
func (k Key) NodeID() string {
	der, _ := x509.MarshalPKIXPublicKey(k.private.Public())
	return idOf(der)
}

// NodeID returns the id of the node that presented a certificate.
func NodeID(cert *x509.Certificate) string {
	return idOf(cert.RawSubjectPublicKeyInfo)
}

func idOf(publicKey []byte) string {
	sum := sha256.Sum256(publicKey)
	return hex.EncodeToString(sum[:16])
}

// SelfSigned lets a node that has yet to join prove that it holds its key.
func (k Key) SelfSigned() (tls.Certificate, error) {
	template := newTemplate(nodeSubject, day)
	der, err := x509.CreateCertificate(rand.Reader, template, template, k.private.Public(), k.private)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: k.private}, err
}

// newTemplate starts a day early, for clients whose clocks are behind.
func newTemplate(subject string, life time.Duration) *x509.Certificate {
	now := time.Now()
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: subject}, NotBefore: now.Add(-day), NotAfter: now.Add(life),
		KeyUsage: x509.KeyUsageDigitalSignature,
	}
}

// CA is a cluster's certificate authority.
type CA struct {
	Cert *x509.Certificate
	Key  Key
}

// NewCA makes the authority of a new cluster.
func NewCA(clusterID string) (*CA, error) {
	return newCA(pkix.Name{CommonName: "ruche cluster " + clusterID})
}

// placeholderName is the subject of a placeholder CA. The Python client looks for it too.
const placeholderName = "ruche node in no cluster"

// NewPlaceholderCA makes a CA that nobody trusts, for a node that is in no cluster and must still answer probes over TLS.
func NewPlaceholderCA() (*CA, error) {
	return newCA(pkix.Name{CommonName: placeholderName})
}

// IsPlaceholder reports whether a certificate claims to come from a placeholder CA. Anyone can claim that, so it is only a
// reason to try again later.
func IsPlaceholder(cert *x509.Certificate) bool {
	return cert.Issuer.CommonName == placeholderName
}

func newCA(subject pkix.Name) (*CA, error) {
	key, err := NewKey()
	if err != nil {
		return nil, err
	}
	template := newTemplate("", caLife)
	template.Subject = subject
	template.IsCA, template.BasicConstraintsValid, template.KeyUsage = true, true, x509.KeyUsageCertSign
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.private.Public(), key.private)
	if err != nil {
		return nil, err
	}
	cert, err := x509.ParseCertificate(der)
	return &CA{cert, key}, err
}

// ParseCA reads a certificate and its key.
func ParseCA(certPEM, keyPEM []byte) (*CA, error) {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	if err := pair.Leaf.CheckSignatureFrom(pair.Leaf); err != nil {
		return nil, err
	}
	key, err := ParseKey(keyPEM)
	return &CA{pair.Leaf, key}, err
}

// PEM returns the certificate, which is public.
func (ca *CA) PEM() []byte {
	return certificatePEM(ca.Cert.Raw)
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// Hash identifies a CA's certificate, for an invite to pin.
func Hash(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.Raw)
	return hex.EncodeToString(sum[:])
}

// NodeCertificate is what a member presents to its peers, with the CA's behind it.
func (ca *CA) NodeCertificate(key Key) (tls.Certificate, error) {
	return ca.issue(newTemplate(nodeSubject, caLife), key)
}

// IsMember reports whether a CA issued a peer's certificate. It ignores dates:
// the holder could issue itself another, and a wrong clock must not split a cluster.
func IsMember(ca, cert *x509.Certificate) bool {
	return cert.Subject.CommonName == nodeSubject && cert.CheckSignatureFrom(ca) == nil
}

// Source gives the certificate for each handshake.
type Source = func(*tls.ClientHelloInfo) (*tls.Certificate, error)

// ServerCertificates returns a source of certificates for the client port. It
// issues a new one when a third of the last one's life has passed.
func (ca *CA) ServerCertificates(hosts ...string) Source {
	var (
		mu      sync.Mutex
		current *tls.Certificate
	)
	return func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if now := time.Now(); current != nil && now.After(current.Leaf.NotBefore) &&
			now.Before(current.Leaf.NotAfter.Add(-leafLife*2/3)) {
			return current, nil
		}
		fresh, err := ca.serverCertificate(hosts)
		if err == nil {
			current = &fresh
		}
		return current, err
	}
}

func (ca *CA) serverCertificate(hosts []string) (tls.Certificate, error) {
	key, err := NewKey()
	if err != nil {
		return tls.Certificate{}, err
	}
	template := newTemplate("ruche client port", leafLife)
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	template.DNSNames, template.IPAddresses = []string{"localhost"}, []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return ca.issue(template, key)
}

func (ca *CA) issue(template *x509.Certificate, key Key) (tls.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Cert, key.private.Public(), ca.Key.private)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der, ca.Cert.Raw}, PrivateKey: key.private, Leaf: leaf}, err
}
