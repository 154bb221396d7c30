package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/rpcerror"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	dialTimeout = 3 * time.Second
	// redialDelay is how long a failed dial's error is reused, so that concurrent callers do not each dial again.
	redialDelay = 20 * time.Millisecond
)

var requiredFeatures = []string{"pipeline", "call-replay"}

// endpoint is one node's address, and the link to it if there is one.
type endpoint struct {
	url  string
	link atomic.Pointer[pipeline.Link]
	// confirmed is set if the address was configured, or is known to reach this cluster from this machine. If another
	// cluster answers there, this one has been replaced.
	confirmed atomic.Bool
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

func (e *endpoint) open() *pipeline.Link {
	if link := e.link.Load(); link != nil && link.Open() {
		return link
	}
	return nil
}

func (e *endpoint) close() {
	if link := e.link.Load(); link != nil {
		link.Close()
	}
}

// dial returns the endpoint's link, and opens one if need be.
func (c *Client) dial(ctx context.Context, e *endpoint) (*pipeline.Link, error) {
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
	bounded, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	// The token is sent only after the node has shown that it belongs to this cluster.
	var link *pipeline.Link
	err := c.verifyEndpoint(bounded, e)
	if err == nil {
		link, err = pipeline.Dial(bounded, c.http, e.url, c.config.Token)
	}
	if err != nil {
		if ctx.Err() == nil {
			e.failure, e.failedAt = err, time.Now()
		}
		return nil, err
	}
	e.link.Store(link)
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
	if reason == "" || reason == api.ReasonNoCoordinator || e.confirmed.Load() {
		return err
	}
	c.nodes.forget(e)
	return fmt.Errorf("from here, this advertised address is not a node of this cluster (%s)", reason)
}

// handshake calls Describe, without the token. It checks the node's API version and cluster id, and learns the other
// nodes' addresses.
func (c *Client) handshake(ctx context.Context, e *endpoint) error {
	reply, err := connect.NewClient[api.DescribeRequest, api.DescribeResponse](c.http, e.url+wire.DescribePath,
		connect.WithReadMaxBytes(wire.MaxRequestBytes),
	).CallUnary(ctx, connect.NewRequest(&api.DescribeRequest{}))
	if refusal := rpcerror.Unwrap(err); refusal != nil {
		return refusal
	}
	if network := (*net.OpError)(nil); errors.As(err, &network) {
		return network.Err
	}
	if err != nil {
		return err
	}
	found := reply.Msg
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
	c.features.learn(found.Features)
	if !c.config.FixedEndpoints {
		c.nodes.learn(e, found)
	}
	c.observe(found.Header)
	return nil
}
