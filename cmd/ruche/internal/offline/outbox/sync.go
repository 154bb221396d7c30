package outbox

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
	"github.com/ruchehq/ruche/internal/refuse"
)

// The outcomes of an entry.
const (
	Applied  = "applied"
	Conflict = "conflict"
	// Discarded is for a write that lost, and had asked not to be kept.
	Discarded = "discarded"
	// Kept is for one that is still in the outbox.
	Kept = "kept"
)

// Result is what became of one entry. It has a reply if it applied, and otherwise an error.
type Result struct {
	*Entry
	Outcome string
	Reply   proto.Message
	Err     error
}

// Sync says how to replay an outbox.
type Sync struct {
	Client *client.Client
	Owner  Owner
	// MaxAge is the record's, or 0.
	MaxAge time.Duration
	// Resend sends what may have applied longer ago than receipts are kept. IgnoreAge sends what is past MaxAge.
	Resend, IgnoreAge bool
	// Adopt is the number of an entry, or 0. All entries of that entry's caller are transferred to Owner before the replay.
	Adopt uint64
	// KeepGoing skips a refused entry. Otherwise a sync stops there, to keep the order.
	KeepGoing bool
	Report    func(Result)

	box     Box
	entries []*Entry
	// kept holds the numbers of the entries that were passed over.
	kept map[uint64]bool
}

// Run replays the owner's entries in order, and returns those of any caller that are left.
func (s *Sync) Run(ctx context.Context, b Box) (left []*Entry, err error) {
	unlock, err := b.lock(syncLock)
	if err != nil {
		return nil, err
	}
	defer unlock()
	s.box, s.kept = b, map[uint64]bool{}
	if err := s.load(); err != nil {
		return nil, err
	}
	for i := 0; i < len(s.entries); i++ {
		e := s.entries[i]
		if !e.Owner.Is(s.Owner) {
			left = append(left, e)
			continue
		}
		r := s.replay(ctx, e)
		s.Report(r)
		if r.Outcome == Kept && (!s.KeepGoing || !isFinal(r.Err)) {
			return append(left, s.entries[i:]...), nil
		} else if r.Outcome == Kept {
			left, s.kept[e.Number] = append(left, e), true
		}
	}
	return left, nil
}

func (s *Sync) load() error {
	unlock, err := s.box.lock(filesLock)
	if err != nil {
		return err
	}
	defer unlock()
	// With both locks held, nobody is writing.
	s.box.removeTempFiles()
	s.entries, err = s.box.entries()
	if err != nil || s.Adopt == 0 {
		return err
	}
	i := slices.IndexFunc(s.entries, func(e *Entry) bool { return e.Number == s.Adopt })
	if i < 0 {
		return noEntry(s.Adopt)
	}
	former := s.entries[i].Owner
	if former.Agent != "" && former.Agent != s.Owner.Agent {
		return refuse.Invalid("%v queued entry %d, and you are %v; sync as that caller", former, s.Adopt, s.Owner)
	}
	for _, e := range Of(former, s.entries) {
		e.Owner = s.Owner
		if err := s.box.save(e); err != nil {
			return err
		}
	}
	return nil
}

// isFinal reports whether the error is a refusal of this entry, as opposed to a failure that the next entry would get too.
func isFinal(err error) bool {
	switch api.ReasonOf(err) {
	case "", api.ReasonOutcomeUnknown, api.ReasonNoCoordinator, api.ReasonOverloaded, api.ReasonUnauthenticated, api.ReasonClusterChanged:
		return false
	}
	return true
}

func (s *Sync) replay(ctx context.Context, e *Entry) Result {
	kept := func(err error) Result { return Result{Entry: e, Outcome: Kept, Err: err} }
	if err := s.checkSendable(ctx, e); err != nil {
		return kept(err)
	}
	first := e.SendTime.IsZero()
	if first {
		e.SendTime = time.Now().UTC()
		if err := s.box.save(e); err != nil {
			return kept(err)
		}
	}
	reply, parent, err := e.run(ctx, s.Client)
	refusal, _ := errors.AsType[*api.Error](err)
	r := Result{Entry: e, Outcome: Applied, Reply: reply}
	switch {
	case len(refusal.GetConflicts()) > 0:
		r = Result{Entry: e, Outcome: Conflict, Err: err}
	case isDiscarded(e.Request, refusal):
		r = Result{Entry: e, Outcome: Discarded, Err: err}
	case first && refusal.GetApplied() == api.Applied_APPLIED_NO:
		e.SendTime = time.Time{}
		return kept(errors.Join(err, s.box.save(e)))
	case err != nil:
		return kept(err)
	}
	if err := s.complete(r, parent); err != nil {
		return kept(err)
	}
	return r
}

// isDiscarded is false for a loser that the cluster had no room to keep. The outbox then has its only copy.
func isDiscarded(req Request, refusal *api.Error) bool {
	write, ok := req.(interface{ GetDiscardOnConflict() bool })
	lost := []string{api.ReasonConflict, api.ReasonStaleFence, api.ReasonLeaseExpired}
	return ok && write.GetDiscardOnConflict() && slices.Contains(lost, refusal.GetReason())
}

// checkSendable returns why an entry must not be sent now. An entry with a receipt is always sendable,
// since sending it only replays the result.
func (s *Sync) checkSendable(ctx context.Context, e *Entry) error {
	if e.Owner.Cluster != "" && e.Owner.Cluster != s.Owner.Cluster {
		return refuse.With(api.ReasonClusterChanged,
			"it was queued for cluster %s, and this is %s; if this one has replaced it, sync with --adopt %d",
			e.Owner.Cluster, s.Owner.Cluster, e.Number)
	}
	var receiptRetention time.Duration
	if !e.SendTime.IsZero() {
		// An operator's entries may be for several swarms, each with limits of its own.
		meta := &api.Meta{Swarm: e.Request.GetMeta().GetSwarm()}
		_, err := s.Client.GetReceipt(ctx, &api.GetReceiptRequest{Meta: meta, IdempotencyKey: e.key()})
		if api.ReasonOf(err) != api.ReasonNotFound {
			return err
		}
		caller, err := s.Client.GetCaller(ctx, &api.GetCallerRequest{Meta: meta})
		if err != nil {
			return err
		}
		receiptRetention = caller.Limits.GetReceiptRetention().AsDuration()
	}
	switch {
	case s.kept[e.Follows]:
		return refuse.Invalid("it follows entry %d, which is still queued", e.Follows)
	case !s.Resend && !e.SendTime.IsZero() && time.Since(e.SendTime) >= receiptRetention:
		return refuse.Invalid("it was sent %s ago with no answer, and receipts are not kept so long, so it may have applied; "+
			"look for its effect, then drop it, or send it with --resend", duration.Rough(time.Since(e.SendTime)))
	case !s.IgnoreAge && s.MaxAge != 0 && time.Since(e.QueueTime) > s.MaxAge:
		return refuse.Invalid("it has been queued for longer than the record's maxAge of %s; drop it, or send it with --ignore-age",
			duration.Rough(s.MaxAge))
	}
	return nil
}

// complete gives the entries that follow this one their parent, and then removes it. After a crash in
// between, the replay returns the same revision.
func (s *Sync) complete(r Result, parent uint64) error {
	unlock, err := s.box.lock(filesLock)
	if err != nil {
		return err
	}
	defer unlock()
	// Load the entries that were added during the sync. While this entry exists, new ones are numbered consecutively.
	for {
		added, err := s.box.read(s.entries[len(s.entries)-1].Number + 1)
		if errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return err
		}
		s.entries = append(s.entries, added)
	}
	for _, e := range s.entries {
		if _, field := keyAndParent(e.Request); e.Follows == r.Number && field != nil {
			if r.Outcome == Applied {
				*field = &parent
			} else {
				e.takeGuardsOf(r.Entry)
			}
			if err := s.box.save(e); err != nil {
				return err
			}
		}
	}
	return s.box.remove(r.Number)
}
