package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/disk"
)

// The CA's files in a node's folder.
const (
	certFile = "ca.pem"
	keyFile  = "ca.key"
	// nextFile exists during a rotation. It holds the new CA's key and certificate together, so that one write stores both.
	nextFile = "ca.next"
)

// Keyring is the CA that a node uses and, during a rotation, the one that will replace it. Both are on disk before they are
// used. Only one goroutine may call Stage and Promote.
type Keyring struct {
	dir  string
	held atomic.Pointer[heldCAs]
}

type heldCAs struct {
	current, next *CA
}

// Save writes the CA's files into a node's folder.
func (ca *CA) Save(dir string) error {
	// OpenKeyring relies on this order.
	if err := disk.WriteFile(filepath.Join(dir, keyFile), ca.Key.PEM()); err != nil {
		return err
	}
	return disk.WriteFile(filepath.Join(dir, certFile), ca.PEM())
}

// CreateKeyring makes a CA the only one in a new node's folder, which may have been another node's.
func CreateKeyring(dir string, ca *CA) (*Keyring, error) {
	k := &Keyring{dir: dir}
	return k, k.keepOnly(ca)
}

// OpenKeyring reads the CA's files in a node's folder, and changes none.
func OpenKeyring(dir string) (*Keyring, error) {
	held := &heldCAs{}
	next, err := os.ReadFile(filepath.Join(dir, nextFile))
	if err == nil {
		held.next, err = ParseCA(next, next)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", nextFile, err)
	}
	cert, certErr := os.ReadFile(filepath.Join(dir, certFile))
	key, keyErr := os.ReadFile(filepath.Join(dir, keyFile))
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, err
	}
	if held.next != nil && slices.Equal(key, held.next.Key.PEM()) {
		// Promote was cut short. It will be called again, since there is still a next CA.
		cert = held.next.PEM()
	}
	held.current, err = ParseCA(cert, key)
	if err != nil {
		return nil, fmt.Errorf("%s or %s: %w", certFile, keyFile, err)
	}
	k := &Keyring{dir: dir}
	k.held.Store(held)
	return k, nil
}

// Current returns the CA that the node's certificates come from.
func (k *Keyring) Current() *CA {
	return k.held.Load().current
}

// Next returns the CA that has been staged, or nil.
func (k *Keyring) Next() *CA {
	return k.held.Load().next
}

// Find returns the current or the next CA if it has this hash, and otherwise nil.
func (k *Keyring) Find(hash string) *CA {
	held := k.held.Load()
	for _, ca := range []*CA{held.current, held.next} {
		if ca != nil && ca.Hash() == hash {
			return ca
		}
	}
	return nil
}

// Trusts reports whether the current or the next CA issued a peer's certificate.
func (k *Keyring) Trusts(cert *x509.Certificate) bool {
	held := k.held.Load()
	return IsMember(held.current.Cert, cert) || held.next != nil && IsMember(held.next.Cert, cert)
}

// Stage stores the next CA, in place of any other.
func (k *Keyring) Stage(next *CA) error {
	if err := disk.WriteFile(filepath.Join(k.dir, nextFile), slices.Concat(next.Key.PEM(), next.PEM())); err != nil {
		return err
	}
	k.held.Store(&heldCAs{k.Current(), next})
	return nil
}

// Promote makes the next CA, which must exist, the only one. After a failure or a crash it can be called again.
func (k *Keyring) Promote() error {
	return k.keepOnly(k.Next())
}

func (k *Keyring) keepOnly(ca *CA) error {
	if err := ca.Save(k.dir); err != nil {
		return err
	}
	if err := os.Remove(filepath.Join(k.dir, nextFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := disk.SyncDir(k.dir); err != nil {
		return err
	}
	k.held.Store(&heldCAs{current: ca})
	return nil
}

// ServerCertificates is [CA.ServerCertificates] for whichever CA is current. crossSigned returns the rotations, oldest first,
// whose cross-certificates go in the chain, so that a client which trusts a replaced CA accepts it too.
func (k *Keyring) ServerCertificates(crossSigned func() []*api.CARotation, hosts ...string) Source {
	var (
		mu     sync.Mutex
		issuer *CA
		issue  Source
	)
	return func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if current := k.Current(); current != issuer {
			issuer, issue = current, current.ServerCertificates(hosts...)
		}
		certificate, err := issue(hello)
		chain := crossChain(issuer.Hash(), crossSigned())
		if err != nil || len(chain) == 0 {
			return certificate, err
		}
		// The CA's own certificate is left out: OpenSSL would end the chain there, and find it untrusted.
		extended := *certificate
		extended.Certificate = slices.Concat(certificate.Certificate[:1], chain)
		return &extended, nil
	}
}
