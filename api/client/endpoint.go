package client

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/httpclient"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	dialTimeout = httpclient.DialTimeout
	// redialDelay is how long a failed dial's error is reused, so that concurrent callers do not each dial again.
	redialDelay = 20 * time.Millisecond
)

var requiredFeatures = []string{"pipeline", "call-replay"}

// endpoint is one node's address, and the link to it if there is one.
type endpoint struct {
	url  string
	link atomic.Pointer[link]
	// confirmed is set if the address was configured, or is known to reach this cluster from this machine. If another
	// cluster answers there, this one has been replaced.
	confirmed atomic.Bool
	// reached is set once a handshake has succeeded there.
	reached atomic.Bool
	// lacksH2C is set once the address has answered in HTTP/1 only. mayStream is set if its last handshake showed no proxy.
	lacksH2C, mayStream atomic.Bool
	// dialing is a mutex whose wait can be cancelled. It guards failure and failedAt.
	dialing  chan struct{}
	failure  error
	failedAt time.Time
}

// parseEndpoint also accepts host:port, which means http on loopback and https elsewhere, as nodes serve.
func parseEndpoint(text string) (*endpoint, error) {
	address := wire.CompleteURL(text)
	if u, err := url.Parse(address); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("endpoint %q is not a URL such as %s", text, defaultEndpoint)
	}
	return &endpoint{url: address, dialing: make(chan struct{}, 1)}, nil
}

func (e *endpoint) open() link {
	if link := e.link.Load(); link != nil && (*link).Open() {
		return *link
	}
	return nil
}

func (e *endpoint) close() {
	if link := e.link.Load(); link != nil {
		(*link).Close()
	}
}

// dial returns the endpoint's link, and opens one if need be.
func (c *Client) dial(ctx context.Context, e *endpoint) (link, error) {
	select {
	case e.dialing <- struct{}{}:
		defer func() { <-e.dialing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if link := e.open(); link != nil {
		return link, nil
	}
	if time.Since(e.failedAt) < redialDelay {
		return nil, e.failure
	}
	link, err := c.openLink(ctx, e)
	if err != nil {
		if ctx.Err() == nil {
			e.failure, e.failedAt = err, time.Now()
		}
		return nil, err
	}
	e.link.Store(&link)
	if c.ctx.Err() != nil {
		link.Close()
	}
	return link, nil
}

// verifyEndpoint does the handshake, and returns a refusal only from a confirmed endpoint. Any other address was
// learned through a tunnel or a proxy, and may reach an unrelated server from here, so if it refuses it is forgotten.
func (c *Client) verifyEndpoint(ctx context.Context, e *endpoint) error {
	err := c.handshake(ctx, e)
	reason := api.ReasonOf(err)
	refused := reason != "" && reason != api.ReasonNoCoordinator || httpclient.IsPermanent(err)
	if !refused || e.confirmed.Load() {
		return err
	}
	c.nodes.forget(e)
	return fmt.Errorf("from here, this advertised address is not a node of this cluster (%s)", cmp.Or(reason, err.Error()))
}

// handshake calls Describe, without the token. It checks the node's API version and cluster id, and learns the other
// nodes' addresses.
func (c *Client) handshake(ctx context.Context, e *endpoint) error {
	found, err := c.negotiate(ctx, e)
	if err != nil {
		return err
	}
	if found.Contract != api.Contract {
		return refuse.With(api.ReasonUnavailableOperation, "%s speaks contract %s, and this client %s; use a client that matches",
			e.url, refuse.Quote(found.Contract), api.Contract)
	}
	for _, feature := range requiredFeatures {
		if !slices.Contains(found.Features, feature) {
			return refuse.With(api.ReasonUnavailableOperation, "%s lacks the feature %s; upgrade it", e.url, feature)
		}
	}
	if err := c.session.bind(e.url, found.Header); err != nil {
		return err
	}
	e.confirmed.Store(true)
	e.reached.Store(true)
	c.features.learn(found.Features)
	c.followRotations(found.CaRotations)
	if c.config.FixedEndpoints {
		// The client takes no address from the reply, but must not ask again for what it has heard.
		found.Endpoints = nil
	}
	c.nodes.learn(e, found)
	c.observe(found.Header)
	return nil
}
