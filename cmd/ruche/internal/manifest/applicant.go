// Package manifest is the protocol by which nodes that are in no cluster form one, or join the one that exists.
// docs/design.md argues why it never forms a second. It opens no socket and no file, and reads no clock: it is handed its
// network and its folder.
package manifest

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ruchehq/ruche/internal/store"
)

// Network reaches the nodes that have the cluster secret.
type Network interface {
	// AskAll sends one request to each address, and returns the replies in the same order.
	AskAll(ctx context.Context, addrs []string, request *store.ManifestRequest) []Reply
}

// Reply is an answer, or why there is none.
type Reply struct {
	*store.ManifestAnswer
	Addr string
	Err  error
}

// Folder is the node's disk. Each change is atomic, and durable when it returns.
type Folder interface {
	// SavePromise replaces the promise, or with nil removes it.
	SavePromise(*store.Promise) error
	// Found completes the folder for a new cluster. This node is the first of the founders.
	Found(clusterID string, founders []*store.Node) error
	// Join completes the folder from an answer that has admitted this node.
	Join(*store.ManifestAnswer) error
}

// Config describes a node that is in no cluster.
type Config struct {
	Self *store.Node
	// Peers are the manifest's peer addresses, of which the first Expect form the cluster. With 0, this node only joins.
	Peers  []string
	Expect int
	// Operator is the hash of the operator's token, if the manifest has one.
	Operator []byte
	// RemovedFrom is the cluster whose data the folder still holds, if any. The node then forms none, and joins no other.
	RemovedFrom string
	// Promise is the one that the folder has, if any.
	Promise *store.Promise
	Network Network
	Folder  Folder
	// NewClusterID returns an id that has never been used.
	NewClusterID func() string
}

// ErrWaiting marks a step that must be taken again.
var ErrWaiting = errors.New("waiting")

// ErrIDRemoved means that the node was admitted and then removed before it had saved its folder. It needs a new key.
var ErrIDRemoved = errors.New("the cluster has removed this node's id")

func waiting(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrWaiting, fmt.Sprintf(format, args...))
}

// Applicant is a node that is in no cluster. One goroutine calls Step, and any may call Answer.
type Applicant struct {
	config Config

	// mu is held while the folder changes, so no answer is ever behind the disk.
	mu sync.Mutex
	// promise is on the disk, unless it is to this node's own attempt. A crash abandons that.
	promise *store.Promise
	// clusterID is set once the folder is complete, or may be.
	clusterID string
	// failure is the folder's first error. What the disk holds is then unknown, so the node must stop.
	failure error
	// closed is set once the folder is no longer this applicant's to change.
	closed bool
}

// New returns an applicant that has taken no step.
func New(config Config) *Applicant {
	return &Applicant{config: config, promise: config.Promise}
}

// Close ends the changes to the folder. A request may still arrive on a connection that was open before.
func (a *Applicant) Close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
}

// Answer deals with another node's request.
func (a *Applicant) Answer(request *store.ManifestRequest) *store.ManifestAnswer {
	a.mu.Lock()
	defer a.mu.Unlock()
	answer := &store.ManifestAnswer{Node: a.config.Self, ClusterId: a.clusterID, Founders: a.founderAddrs()}
	switch {
	case a.clusterID != "":
		answer.Refusal = "it is starting"
	case a.config.RemovedFrom != "":
		answer.ClusterId, answer.Removed = a.config.RemovedFrom, true
	default:
		if request.Promise != nil && a.promise == nil && a.config.Expect > 0 && a.failure == nil && !a.closed {
			a.setPromise(request.Promise)
		}
		answer.Operator, answer.Promise = a.config.Operator, a.promise
	}
	return answer
}

// setPromise needs mu.
func (a *Applicant) setPromise(promise *store.Promise) {
	a.failure = a.config.Folder.SavePromise(promise)
	if a.failure == nil {
		a.promise = promise
	}
}

// Step makes one attempt to join or form the cluster. It returns nil once the folder is complete, and an error
// that wraps ErrWaiting and gives the cause if it must be called again.
func (a *Applicant) Step(ctx context.Context) error {
	a.mu.Lock()
	promise, failure := a.promise, a.failure
	a.mu.Unlock()
	if failure != nil {
		return failure
	}
	// The survey begins after the promise was made, so it cannot show the proposer as it was before its attempt.
	found := a.survey(ctx, promise)
	if promise != nil && found.showsEnded(promise) {
		a.mu.Lock()
		a.setPromise(nil)
		failure = a.failure
		a.mu.Unlock()
	}
	if failure != nil {
		return failure
	}
	if members := found.members(); len(members) > 0 {
		return a.join(ctx, members)
	}
	if a.config.RemovedFrom != "" || a.config.Expect == 0 {
		return waiting("no member of the cluster answers%s", found.failures())
	}
	return a.form(ctx, found)
}

// complete has the folder completed for a cluster, unless this node is promised to another.
func (a *Applicant) complete(clusterID string, write func() error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.failure != nil {
		return a.failure
	}
	if a.promise != nil && a.promise.ClusterId != clusterID {
		return promised("this node", a.promise)
	}
	a.clusterID = clusterID
	a.failure = write()
	return a.failure
}

func promised(who string, promise *store.Promise) error {
	return waiting("%s has promised to form a cluster with %s at %s; if that is gone for good, empty the folder of %[1]s",
		who, promise.Proposer.GetName(), promise.Proposer.GetPeerAddr())
}
