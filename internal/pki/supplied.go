package pki

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ruchehq/ruche/internal/textfile"
)

// rereadEvery bounds how often handshakes read the files.
const rereadEvery = time.Second

// Supplied is an operator's own certificate for the client port. It follows its files, so a renewal needs no restart.
type Supplied struct {
	certFile, keyFile string
	changed           func(error)

	mu      sync.Mutex
	current *tls.Certificate
	content []byte
	read    time.Time
}

// Supply reads a certificate and its key. From then on, changed is told of each
// change to them, with an error if the files are no good and the last good pair stays.
func Supply(certFile, keyFile string, changed func(error)) (*Supplied, error) {
	s := &Supplied{certFile: certFile, keyFile: keyFile, changed: changed}
	_, err := s.reread()
	return s, err
}

// Current returns the certificate to serve.
func (s *Supplied) Current() *tls.Certificate {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.read) >= rereadEvery {
		if changed, err := s.reread(); changed {
			s.changed(err)
		}
	}
	return s.current
}

func (s *Supplied) reread() (changed bool, err error) {
	cert, certErr := textfile.ReadPEM(s.certFile)
	key, keyErr := textfile.ReadPEM(s.keyFile)
	content := bytes.Join([][]byte{cert, key}, []byte{0})
	s.read = time.Now()
	if bytes.Equal(content, s.content) {
		return false, nil
	}
	s.content = content
	if err := errors.Join(certErr, keyErr); err != nil {
		return true, fmt.Errorf("cannot read the certificate: %w", err)
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return true, fmt.Errorf("%s and %s are not a PEM certificate and its key: %w", s.certFile, s.keyFile, err)
	}
	s.current = &pair
	return true, nil
}
