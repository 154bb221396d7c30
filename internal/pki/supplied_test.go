package pki

import (
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

func TestASuppliedCertificateFollowsItsFiles(t *testing.T) {
	certFile, keyFile := filepath.Join(t.TempDir(), "cert"), filepath.Join(t.TempDir(), "key")
	synctest.Test(t, func(t *testing.T) {
		ca, err := NewCA("test")
		if err != nil {
			t.Fatal(err)
		}
		issue := func(host string) (writeCert, writeKey func() error) {
			key, keyErr := NewKey()
			pair, err := ca.issue(newTemplate(host, day), key)
			err = errors.Join(keyErr, err)
			if err != nil {
				t.Fatal(err)
			}
			cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Leaf.Raw})
			return func() error { return os.WriteFile(certFile, cert, 0o600) },
				func() error { return os.WriteFile(keyFile, key.PEM(), 0o600) }
		}
		oldCert, oldKey := issue("old")
		newCert, newKey := issue("new")
		var changes []error
		written := errors.Join(oldCert(), oldKey())
		supplied, err := Supply(certFile, keyFile, func(err error) { changes = append(changes, err) })
		err = errors.Join(written, err)
		if err != nil {
			t.Fatal(err)
		}
		// A renewal writes one file and then the other.
		for i, step := range []struct {
			write func() error
			want  string
		}{{oldCert, "old"}, {newCert, "old"}, {newCert, "old"}, {newKey, "new"}} {
			err := step.write()
			time.Sleep(rereadEvery)
			if got := supplied.Current().Leaf.Subject.CommonName; err != nil || got != step.want {
				t.Fatalf("step %d serves %s: %v", i, got, err)
			}
		}
		if len(changes) != 2 || changes[0] == nil || changes[1] != nil {
			t.Errorf("the changes were %v", changes)
		}
	})
}
