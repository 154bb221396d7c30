// Package relay stands between one client and a cluster's nodes. It records each call, and loses, delays, repeats or refuses
// those that a scenario picks. It takes HTTP/1.1 and h2c, JSON and protobuf, Connect and gRPC, and the Pipeline stream.
//
// A client cannot go round it. The relay puts its own addresses in Describe's reply, and the client's token works only here.
package relay

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/internal/wire"
)

// Relay has one address for each node.
type Relay struct {
	// Endpoints and Token are the client's settings.
	Endpoints []string
	Token     string
	// AsProxy makes replies name a proxy, so that a client which prefers the Pipeline stream makes unary calls.
	AsProxy atomic.Bool

	ctx        context.Context
	stop       context.CancelFunc
	agentToken string
	upstream   *http.Client
	servers    []*http.Server
	// addresses maps each node's URL to the relay's.
	addresses map[string]string

	mu    sync.Mutex
	rule  Rule
	calls []*Call
	// postponed holds the fault for the next call of each operation.
	postponed map[string]Fault
}

// Start listens on loopback, and calls the nodes as the agent that has this token.
func Start(nodes []*api.Endpoint, agentToken string) (*Relay, error) {
	r := &Relay{Token: secret.New(), agentToken: agentToken, addresses: map[string]string{}, postponed: map[string]Fault{}}
	r.ctx, r.stop = context.WithCancel(context.Background())
	var h2c, both http.Protocols
	h2c.SetUnencryptedHTTP2(true)
	both.SetUnencryptedHTTP2(true)
	both.SetHTTP1(true)
	r.upstream = &http.Client{Transport: &http.Transport{Protocols: &h2c, DisableCompression: true}}

	var listeners []net.Listener
	for _, node := range nodes {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			for _, opened := range listeners {
				err = errors.Join(err, opened.Close())
			}
			return nil, err
		}
		listeners = append(listeners, listener)
		url := "http://" + listener.Addr().String()
		r.addresses[node.Url] = url
		r.Endpoints = append(r.Endpoints, url)
	}
	for i, node := range nodes {
		routes := http.NewServeMux()
		routes.Handle(wire.PipelinePath, r.streamHandler(node))
		routes.HandleFunc("/", func(w http.ResponseWriter, req *http.Request) { r.serveUnary(node, w, req) })
		server := &http.Server{Handler: routes, Protocols: &both, ErrorLog: log.New(io.Discard, "", 0)}
		r.servers = append(r.servers, server)
		go func() { _ = server.Serve(listeners[i]) }()
	}
	return r, nil
}

// Close drops every connection.
func (r *Relay) Close() {
	r.stop()
	for _, server := range r.servers {
		_ = server.Close()
	}
	r.upstream.CloseIdleConnections()
}

// Follow applies a rule to the calls that arrive from now on. With nil, they all pass.
func (r *Relay) Follow(rule Rule) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.rule = rule
	clear(r.postponed)
}

// Calls returns the calls that match, in the order in which they arrived.
func (r *Relay) Calls(match Match) []Call {
	r.mu.Lock()
	defer r.mu.Unlock()
	var matched []Call
	for _, call := range r.calls {
		if match(*call) {
			matched = append(matched, *call)
		}
	}
	return matched
}

// tokenFor returns the token to give a node. Any but the client's own passes unchanged.
func (r *Relay) tokenFor(header http.Header) string {
	token := strings.TrimPrefix(header.Get("Authorization"), "Bearer ")
	if token == r.Token {
		return r.agentToken
	}
	return token
}

// hideNodes replaces the nodes' addresses with the relay's, and reports whether the response is one that has any.
func (r *Relay) hideNodes(response proto.Message) bool {
	contract, ok := response.(*api.DescribeResponse)
	for _, node := range contract.GetEndpoints() {
		node.Url = r.addresses[node.Url]
	}
	return ok
}

// carry records a call and applies the rule to it. forward sends it to the node. The fault that carry returns says what
// the client gets, which is the node's reply if it is the zero value.
func (r *Relay) carry(client context.Context, call *Call, forward func() (Reply, error)) Fault {
	fault := r.admit(call)
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		call.Ended = true
	}()
	if fault.Repeat {
		repeated := Call{Node: call.Node, Operation: call.Operation, Request: call.Request}
		// Only the copy's effect on the cluster matters.
		go func() { _, _ = r.Resend(repeated) }()
	}
	if !await(client, fault.Delay) {
		return Fault{LoseRequest: true}
	}
	if !fault.LoseRequest && fault.Refuse == "" {
		reply, err := forward()
		if err != nil {
			return Fault{LoseReply: true}
		}
		fault = r.record(call, reply)
	}
	if !await(client, fault.Hold) {
		return Fault{LoseReply: true}
	}
	return fault
}

// await waits until release is closed, unless it is nil. It returns false if the client goes first.
func await(client context.Context, release <-chan struct{}) bool {
	if release == nil {
		return true
	}
	select {
	case <-release:
		return true
	case <-client.Done():
		return false
	}
}

func (r *Relay) admit(call *Call) Fault {
	r.mu.Lock()
	defer r.mu.Unlock()
	call.Time = time.Now()
	if fault, found := r.postponed[call.Operation]; found {
		call.Fault = fault
		delete(r.postponed, call.Operation)
	} else if r.rule != nil {
		call.Fault = r.rule(*call)
	}
	r.calls = append(r.calls, call)
	return call.Fault
}

// record notes a node's reply, and returns the fault to apply to it.
//
// A scenario that loses or holds a reply relies on the call having run. If it met an election instead, as can happen at any
// time on a busy machine, the client gets that refusal and the fault goes to its next attempt.
func (r *Relay) record(call *Call, reply Reply) Fault {
	r.mu.Lock()
	defer r.mu.Unlock()
	call.Reply = reply
	metElection := slices.Contains([]string{api.ReasonStaleEpoch, api.ReasonNoCoordinator, api.ReasonOutcomeUnknown}, reply.Reason)
	if metElection && (call.Fault.LoseReply || call.Fault.BadGateway || call.Fault.Hold != nil) {
		r.postponed[call.Operation] = call.Fault
		call.Fault = Fault{}
	}
	return call.Fault
}

// Transcript returns the latest calls, one on each line.
func (r *Relay) Transcript() string {
	const maxLines = 60
	calls := r.Calls(Any)
	var lines []string
	for _, call := range calls[max(len(calls)-maxLines, 0):] {
		lines = append(lines, call.String())
	}
	return strings.Join(lines, "\n")
}
