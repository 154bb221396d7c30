package client

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/pki"
)

// trust sends each request over a transport that trusts the client's present CA. A transport's roots cannot change, so a new
// CA gets a new one. Streams that are open stay on the last, whose other connections time out.
type trust struct {
	newTransport func(*tls.Config) http.RoundTripper
	current      atomic.Pointer[http.RoundTripper]

	mu sync.Mutex
	ca []byte
}

// RoundTrip implements http.RoundTripper.
func (t *trust) RoundTrip(req *http.Request) (*http.Response, error) {
	return (*t.current.Load()).RoundTrip(req)
}

// use trusts these PEM certificates from now on or, with none, the system's.
func (t *trust) use(ca []byte) error {
	config := &tls.Config{}
	if len(ca) > 0 {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(ca) {
			return errors.New("the CA holds no PEM certificate")
		}
	}
	t.ca = ca
	t.current.Store(new(t.newTransport(config)))
	return nil
}

// follow trusts the successor of each CA that has been replaced. It returns what is now trusted, or nil if nothing changed.
func (t *trust) follow(rotations []*api.CARotation) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	ca, changed := pki.Follow(t.ca, rotations)
	if !changed || t.use(ca) != nil {
		return nil
	}
	return slices.Clone(ca)
}

// CA returns the PEM certificates that the client trusts now. They are those of its [Config] until the cluster's CA is rotated.
func (c *Client) CA() []byte {
	c.trust.mu.Lock()
	defer c.trust.mu.Unlock()
	return slices.Clone(c.trust.ca)
}

func (c *Client) followRotations(rotations []*api.CARotation) {
	if ca := c.trust.follow(rotations); ca != nil && c.config.OnNewCA != nil {
		c.config.OnNewCA(ca, rotations)
	}
}
