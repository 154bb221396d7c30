// Package client is the Go client for Ruche.
//
// A [Client] finds the coordinator, follows it through elections, learns of new
// nodes, and resends a call until it has its outcome, so that each command
// applies at most once. A [Lease] keeps itself alive and gives contexts that end
// before the cluster can give its work to another worker. [Client.Work] runs a worker,
// [Client.Submit] sends it a job, and [Client.Results] reads the results. With [Step] and [Task.Call], a
// handler saves its steps and waits for children without holding a worker. [Client.Messages] and [Client.Writes]
// search history, [Client.Upload] and [Client.Download] move attachments, and [Client.FollowOutput] reads a task's live output.
//
// Through a reverse proxy, the client makes one request for each call in place of its usual stream. It follows HTTPS_PROXY and NO_PROXY.
//
// Refusals are [*api.Error] values; tell them apart with [api.ReasonOf]. If one
// has the reason OUTCOME_UNKNOWN, the client gave up before it learned whether
// the command applied. Only an idempotency key makes it safe to send again.
package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/httpclient"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/reach"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	defaultEndpoint = wire.DefaultURL
	defaultTimeout  = 30 * time.Second
	// pingAfter is longer than the renewal interval, so a fleet of workers sends no pings. An overdue call probes the
	// connection itself.
	pingAfter = maxRenewalInterval + pipeline.Quiet
)

// ErrClosed is returned by calls on a closed [Client] or [Lease].
var ErrClosed = errors.New("ruche: closed")

// Config says where the cluster is and who is calling.
type Config struct {
	// Endpoints are URLs of nodes. The client learns of the others from the first
	// that answers. The default is http://127.0.0.1:7420.
	Endpoints []string
	// Token is an agent's or the operator's.
	Token string
	// CA holds the PEM certificates to trust for https. The default is the system's.
	// When the cluster's CA is rotated, the client trusts the new one in place of the old.
	CA []byte
	// OnNewCA, if set, is called after such a change, with what the client now trusts and the
	// rotations that led there. Save the certificates for the next start. It must not call the client.
	OnNewCA func(ca []byte, rotations []*api.CARotation)
	// Swarm is the swarm that an operator addresses. An agent's token names its own.
	Swarm string
	// Timeout is how long Connect, or a call, keeps trying while the cluster cannot
	// answer, on top of the call's wait. The default is 30 seconds.
	Timeout time.Duration
	// FixedEndpoints keeps the client from using the addresses that nodes
	// advertise, for when it must go through a proxy although it could reach them.
	FixedEndpoints bool
	// Tracer, if set, makes a span of each send, attempt and step. Package tracing has one for OpenTelemetry.
	Tracer Tracer
}

// ConfigFromEnv reads RUCHE_ENDPOINTS (URLs, with commas between), RUCHE_TOKEN,
// RUCHE_CA (the path of a PEM file) and RUCHE_SWARM.
func ConfigFromEnv() (Config, error) {
	config := Config{
		Endpoints: strings.Fields(strings.ReplaceAll(os.Getenv("RUCHE_ENDPOINTS"), ",", " ")),
		Token:     os.Getenv("RUCHE_TOKEN"),
		Swarm:     os.Getenv("RUCHE_SWARM"),
	}
	if path := os.Getenv("RUCHE_CA"); path != "" {
		var err error
		config.CA, err = os.ReadFile(path)
		if err != nil {
			return Config{}, fmt.Errorf("RUCHE_CA: %w", err)
		}
	}
	return config, nil
}

// Client talks to one cluster as one caller. It is safe for concurrent use, and
// concurrent calls share connections, so make one and share it.
type Client struct {
	config    Config
	http, h2c *http.Client
	trust     trust
	ctx       context.Context
	stop      context.CancelFunc
	nodes     nodes
	session   session
	features  features
	// leases maps the id of each lease that this client keeps alive to its *Lease.
	leases sync.Map
}

// Connect reaches a node and checks that it serves this package's API version. It tries
// the endpoints in parallel, and keeps trying until the timeout while none is up.
func Connect(ctx context.Context, config Config) (*Client, error) {
	config.Token = strings.TrimSpace(config.Token)
	if strings.ContainsFunc(config.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, errors.New("the token holds a space or a character that no token has; copy it again")
	}
	if len(config.Endpoints) == 0 {
		config.Endpoints = []string{defaultEndpoint}
	}
	if config.Timeout <= 0 {
		config.Timeout = defaultTimeout
	}
	c := &Client{config: config, session: newSession()}
	if err := c.nodes.seed(config.Endpoints); err != nil {
		return nil, err
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.h2c = &http.Client{Transport: httpclient.H2C(c.ctx, pingAfter)}
	c.http = &http.Client{Transport: &c.trust}
	c.trust.newTransport = func(config *tls.Config) http.RoundTripper { return httpclient.Standard(c.ctx, config, pingAfter) }
	if err := c.trust.use(config.CA); err != nil {
		c.stop()
		return nil, err
	}
	err := reach.Retry(ctx, config.Timeout, func() error {
		_, err := c.link(ctx)
		return err
	})
	if err != nil {
		c.Close()
		return nil, err
	}
	go c.followCluster(refreshInterval)
	return c, nil
}

// Close drops the connections and stops renewing leases. Close a [Lease] first
// to hand back its work at once. With a [Tracer], it exports the spans that have ended.
func (c *Client) Close() {
	c.stop()
	for _, e := range c.nodes.all() {
		e.close()
	}
	if c.config.Tracer != nil {
		c.config.Tracer.Flush()
	}
}

// NewToken makes the secret of an agent, an enrolment, an invite or a sign-in. Send the cluster only the hash.
func NewToken() (token, hash string) {
	token = secret.New()
	return token, secret.HexHash(token)
}
