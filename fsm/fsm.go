// Package fsm is Ruche's deterministic state machine. Replicas that apply the
// same batches reach the same state and give the same results.
//
// It has no Raft, clock, randomness, goroutine, I/O or configuration: time and
// limits arrive in the log. It never ranges over a Go map where order could
// show.
//
// Later releases keep its exported names, but not the internal types that some
// of them use. It serves Ruche's own commands; programs use package client.
package fsm

import (
	"errors"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
)

// ErrTooNew marks a log entry or a snapshot that only a later build can read.
var ErrTooNew = errors.New("upgrade ruche")

// Machine holds the replicated state. Each method needs exclusive use of it.
// Later releases may add methods.
type Machine interface {
	// Apply runs the batch that Raft stored at index, under term. An error means
	// that this build cannot read the batch: nothing changed, and the replica must stop.
	//
	// The coordinator may pass the requests that the commands came from, which spares decoding them.
	Apply(index, term uint64, batch *store.Batch, prepared ...*Request) (Applied, error)
	// Follow is Apply for a replica that has no caller to answer. Its results lack their replies, and it wakes nothing.
	Follow(index, term uint64, batch *store.Batch) (Applied, error)
	// Snapshot takes time in proportion to the swarms, not to their state.
	Snapshot() *Snapshot
	// Refound turns a backup's state into that of a new cluster. The old one may have
	// handed out later revisions, fences and epochs, so the new one starts beyond them.
	// The wall clock keeps a second restore of one backup beyond the first.
	//
	// Unless keepTokens is set, its agents' and enrolments' tokens do not work until an operator admits
	// them, since some may have been revoked after the backup.
	Refound(genesis *store.Genesis, now time.Time, keepTokens bool)

	// Read answers a request that has no Command from the state as it is.
	// It goes by the later of now and the state's clocks. No timer may be due at now, unless the read is stale.
	Read(r *Request, now Time, mayWait bool) Result

	// SwarmOf returns the swarm that a request would run in, or "" if its caller is not known.
	SwarmOf(r *Request) string
	// Admit refuses a caller that the state does not know, so that strangers
	// cannot fill the log. The refusal holds only once the state is known to be current.
	Admit(r *Request) *api.Error
	// Screen returns STALE_EPOCH if that is sure to be the coordinator's answer.
	// It is sure once a later epoch has been applied, because then every command of
	// the earlier ones has been too, and none of them is this one.
	Screen(r *Request) *api.Error
	// AddsData reports whether a command would store more than a little new data. A node
	// that is short of disk or memory refuses those; a retry that may replay is let through.
	AddsData(r *Request) bool
	// Removes returns the member that a RemoveNode names, which package cluster must check
	// before it proposes the command. If the command may replay, it may also remove nobody.
	// A refusal must be given as it is: by the time that the command ran, its cause could have gone.
	Removes(r *Request) (node *store.Node, mayReplay bool, refusal *api.Error)
	// Knows reports whether a credential is that of a token which works, at the later of now and the state's time.
	Knows(credential []byte, now Time) bool
	// Supply returns how many of a topic's waiters could be served now, or false if
	// the topic is news for all of them. It keeps one task from waking a whole fleet.
	Supply(topic Topic) (int, bool)

	// Root returns what the state says of the cluster as a whole. The caller must not change it.
	Root() *store.Root
	// Header describes the state as it is now.
	Header() *api.Header
	// Index is that of the last entry applied.
	Index() uint64
	// Due returns how long after now the next timer of each clock is due, or Never. The
	// coordinator must then commit an entry.
	Due(now Time) (onClusterClock, onCalendar time.Duration)
	// Nodes returns the cluster's members, by name. The caller must not change them.
	Nodes() []*store.Node
	// IsRemoved reports whether the node with this id was once a member, and is no more.
	IsRemoved(id string) bool
	// Counts returns how many agents, messages and keys there are, in all swarms.
	Counts() (agents, messages, keys int)
	// Figures takes time in proportion to the swarms, not to what they hold.
	Figures() []Figures

	sealed()
}

// New returns an empty machine, ready for a cluster's first batch.
//
//go:noinline
func New() Machine {
	return newMachine()
}

// Result is the answer to one request: a reply, an error or a wait.
type Result struct {
	Reply    Reply
	Err      *api.Error
	Replayed bool
	// Lost belongs in the reply's header.
	Lost []*api.Loss
	// WaitOn is set if there was nothing to return and the request may wait.
	// Try it again once one of these topics has changed.
	WaitOn []Topic
	// Ticket is set if the request waits and has a place in line. If it then ends in anything but a reply
	// or CLAIM_HELD, the coordinator must propose an EndClaimWait for the ticket.
	Ticket uint64
	// Deferred means that the entry had used up its budget, so the command did not run. Propose it again.
	Deferred bool
	// Cost is the work that the request took, in the units of EntryBudget.
	Cost int
}

// Applied is what one batch did.
type Applied struct {
	// Rejected means that the batch was proposed in another epoch and did nothing.
	Rejected bool
	// Results has one element for each command.
	Results  []Result
	Changed  []Topic
	Expiries Expiries
	// Cost is the work of its commands and its timers.
	Cost int
}

// Expiries counts what ran out of time.
type Expiries struct {
	Leases, Attempts, Deliveries int
}
