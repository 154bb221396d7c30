// Package fsm is Ruche's deterministic state machine: the rules for agents, leases, messages, work, schedules, claims and keys.
// Replicas that apply the same log entries reach the same state and give the same results. It is internal to Ruche, and
// its API may change in any release. Programs use package client.
//
// It has no Raft, clock, randomness, goroutine, I/O or configuration: time and limits arrive in the log. It never
// ranges over a Go map where the order could affect a result. Storage is in the packages under internal.
//
// Start with machine.go, which applies an entry, command.go, which runs one command, and operation.go, which lists
// every operation and its handler. The other files are grouped by subject. Those named level1 keep the behaviour of the
// first release.
//
// Names follow a few conventions. A check function returns a refusal or nil. A find function returns a record or a
// refusal. A show function converts a stored record to its API message. A function whose name ends in Due returns the
// next record that a timer will fire for, and when.
package fsm

import (
	"errors"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/archive"
	"github.com/ruchehq/ruche/internal/store"
)

// ErrTooNew marks a log entry or a snapshot that only a later build can read.
var ErrTooNew = errors.New("upgrade ruche")

// Machine holds the replicated state. No two methods may run at the same time. If its archive's disk fails, any
// of them may panic with an [archive.Failure], after which the machine may only be closed.
type Machine interface {
	// Apply runs the batch that Raft stored at index, under term. An error means that this build cannot read the batch:
	// nothing changed, and the replica must stop.
	//
	// The coordinator may pass the requests that the commands came from, which saves decoding them again.
	Apply(index, term uint64, batch *store.Batch, prepared ...*Request) (Applied, error)
	// ApplyAsFollower is Apply for a replica that has no caller to answer. Its results have no replies, and it reports no
	// changed topics.
	ApplyAsFollower(index, term uint64, batch *store.Batch) (Applied, error)
	// Snapshot captures the state. Its time depends on the number of swarms, and not on their size. The caller must close it.
	Snapshot() *Snapshot
	// FreezeArchive hands the disk all that it has yet to be given, so that its next checkpoint goes with a snapshot
	// that is taken now.
	FreezeArchive()
	// Close gives up the machine's hold on its disk.
	Close()
	// ResetForNewCluster turns a backup's state into that of a new cluster. The old cluster may have issued later
	// revisions, fences and epochs, so the new one starts above them. Using the wall clock puts a second restore of one
	// backup above the first.
	//
	// Unless keepTokens is set, agent and enrolment tokens do not work until an operator admits them, since some may
	// have been revoked after the backup.
	ResetForNewCluster(genesis *store.Genesis, now time.Time, keepTokens bool)

	// Read answers a request that has no Command, and changes nothing. It uses the later of now and the state's clocks.
	// Unless the read is stale, the caller must first ensure that no timer is due at now.
	Read(r *Request, now Time, mayWait bool) Result

	// SwarmOf returns the swarm that a request would run in, or "" if its caller is not known.
	SwarmOf(r *Request) string
	// Admit refuses a caller that the state does not know, so that unauthenticated requests cannot fill the log. The
	// refusal is valid only once the state is known to be up to date.
	Admit(r *Request) *api.Error
	// CheckStaleEpoch lets a follower refuse a request with STALE_EPOCH, if the coordinator is certain to do the same. That is
	// certain once the follower has applied a later epoch: it has then applied every command of the earlier ones, and
	// can tell that this request is not a retry of one.
	CheckStaleEpoch(r *Request) *api.Error
	// AddsData reports whether a command would store more than a little new data. A node that is short of disk or
	// memory refuses such commands. It is false for a retry that may be answered from a stored outcome.
	AddsData(r *Request) bool
	// NodeToRemove returns the member that a RemoveNode request names, which package cluster must check before it proposes
	// the command. If mayReplay is set, the command may be a retry that removes nobody. The caller must return a
	// refusal and not propose the command: its cause could be gone by the time the command ran.
	NodeToRemove(r *Request) (node *store.Node, mayReplay bool, refusal *api.Error)
	// IsValidCredential reports whether a credential belongs to a working token, at the later of now and the state's time.
	IsValidCredential(credential []byte, now Time) bool
	// WakeLimit returns how many of a topic's waiters could be served now, or false if all of them should wake. It keeps
	// one new task from waking every worker.
	WakeLimit(topic Topic) (int, bool)

	// Root returns the record that describes the cluster as a whole. The caller must not change it.
	Root() *store.Root
	// Header describes the state as it is now.
	Header() *api.Header
	// Index returns the Raft index of the last entry applied.
	Index() uint64
	// Due returns how long after now the next timer of each clock is due, or Never. The coordinator must commit an
	// entry at that time, since timers fire only when an entry is applied.
	Due(now Time) (onClusterClock, onCalendar time.Duration)
	// Unplanned returns up to limit schedules that have no next time, oldest first. The coordinator must work each one
	// out, and propose a PlanSchedule for it.
	Unplanned(limit int) []Unplanned
	// Nodes returns the cluster's members, by name. The caller must not change them.
	Nodes() []*store.Node
	// IsRemoved reports whether the node with this id was once a member, and is no more.
	IsRemoved(id string) bool
	// Counts returns how many agents, messages and keys there are, in all swarms.
	Counts() (agents, messages, keys int)
	// Stats returns the statistics of each swarm. Its time depends on the number of swarms, and not on their size.
	Stats() []SwarmStats
	// NamedStats returns the statistics of the queues, throttles and schedules that a token's holder may list: in every
	// swarm for an operator, and in its own for an agent. It reports whether the token works.
	NamedStats(credential []byte) (all []NamedStats, accepted bool)
}

// New returns an empty machine, ready for a cluster's first batch. Its archive is on a disk, which must be empty, or in
// memory if that is nil.
//
//go:noinline
func New(disk archive.Disk) Machine {
	return newMachine(disk)
}

// Result is the answer to one request: a reply, an error or a wait.
type Result struct {
	Reply    Reply
	Err      *api.Error
	Replayed bool
	// Lost lists the work and claims that the caller has lost. It belongs in the reply's header.
	Lost []*api.Loss
	// WaitOn is set if there was nothing to return and the request may wait.
	// Try it again once one of these topics has changed.
	WaitOn []Topic
	// Ticket is set if the request is a claim that has been queued. If the wait ends in anything but a reply or
	// CLAIM_HELD, the coordinator must propose an EndClaimWait for the ticket.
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
