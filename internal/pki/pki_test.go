package pki_test

import (
	"crypto/x509"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ruchehq/ruche/internal/pki"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestNodeKeepsItsIDThroughStorage(t *testing.T) {
	made, key := must(pki.NewCA("c")), must(pki.NewKey())
	ca := must(pki.ParseCA(made.PEM(), made.Key.PEM()))
	leaf := must(ca.NodeCertificate(must(pki.ParseKey(key.PEM())))).Leaf
	if !pki.IsMember(made.Cert, leaf) || pki.NodeID(leaf) != key.NodeID() {
		t.Errorf("node %s came back as %s, or as no member", key.NodeID(), pki.NodeID(leaf))
	}
	if _, err := pki.ParseCA(made.PEM(), key.PEM()); err == nil {
		t.Error("a CA was read with another's key")
	}
	if _, err := pki.ParseKey(key.PEM()[:40]); err == nil {
		t.Error("half a key was read")
	}
}

func TestClientPortCertificateRenewsItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, roots := must(pki.NewCA("c")), x509.NewCertPool()
		roots.AddCert(ca.Cert)
		for _, host := range []string{"ruche.example", "192.0.2.7"} {
			source := ca.ServerCertificates(host)
			for month := range 12 {
				served := must(source(nil))
				if served != must(source(nil)) {
					t.Fatal("each handshake gets a new certificate")
				}
				time.Sleep(31 * 24 * time.Hour)
				for _, name := range []string{host, "localhost", "127.0.0.1"} {
					if _, err := served.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name}); err != nil {
						t.Fatalf("month %d: %v", month, err)
					}
				}
			}
		}
	})
}
