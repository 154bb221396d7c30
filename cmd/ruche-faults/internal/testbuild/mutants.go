package testbuild

import (
	"fmt"
	"slices"
)

// Mutant is one planted bug.
type Mutant struct {
	Name string
	// One of Checks must catch it. Faults are those that let it show.
	Checks, Faults []string
	edits          []edit
}

// NeedsDisks reports whether only a power cut shows it.
func (m Mutant) NeedsDisks() bool {
	return slices.Contains(m.Faults, "power")
}

// NeedsManifest reports whether it shows only in nodes that start from a manifest.
func (m Mutant) NeedsManifest() bool {
	return slices.Contains(m.Faults, "strand")
}

// Named returns the mutants with these names.
func Named(names []string) (found []Mutant, err error) {
	var known []string
	for _, m := range Mutants {
		known = append(known, m.Name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no mutant %q; there are %v", name, known)
		}
		found = append(found, Mutants[slices.Index(known, name)])
	}
	return found, nil
}

var (
	elections = []string{"kill-one", "transfer", "isolate"}
	cutOff    = []string{"isolate", "mute"}
)

// Mutants has at least one for each check that judges the cluster's answers.
var Mutants = []Mutant{
	{"no-epoch-check", []string{"epochs"}, elections, []edit{{"fsm/tx.go", "case epoch != 0 && epoch < t.root.Epoch:", "case false:"}}},
	{"no-fence-check", []string{"fences"}, elections, []edit{{"fsm/tx.go", "if !t.holdsFence(fence) && !t.isAheadOfReplica(fence) {", "if false {"}}},
	{"local-reads", []string{"linearizable"}, cutOff, []edit{{"fsm/request.go", "r.Stale = m.GetStale()", "r.Stale = m != nil"}}},
	// The leader counts an append that has not been answered as stored.
	{"reply-before-commit", []string{"sends"}, cutOff, []edit{{"cluster/internal/raftnet/replication.go",
		"err := t.NetworkTransport.AppendEntries(id, target, &sent, resp)",
		`var answer raft.AppendEntriesResponse
		answered := make(chan error, 1)
		go func() { answered <- t.NetworkTransport.AppendEntries(id, target, &sent, &answer) }()
		var err error
		select {
		case err = <-answered:
			*resp = answer
		case <-time.After(100 * time.Millisecond):
			*resp = raft.AppendEntriesResponse{Term: req.Term, Success: len(req.Entries) > 0}
			if !resp.Success {
				return io.ErrNoProgress
			}
		}`}}},
	// A receipt is found only until its layer has been written. Its index is in space 5.
	{"no-receipts-on-disk", []string{"sends"}, []string{"kill-all", "lag"}, []edit{
		{"fsm/state_archive.go", "func allRecords[", "var _ = [1]int{}[spaceReceiptOf-5]\n\nfunc allRecords["},
		{"internal/archivedb/base.go", "if !b.points.SeekPrefixGE(b.lower) {", "if space == 5 || !b.points.SeekPrefixGE(b.lower) {"},
		// The check of the archive would stop the nodes before a client noticed.
		{"internal/archivedb/check.go", "if found != stored.Totals {", "if false {"},
	}},
	// The log and the rest of each snapshot are still synced.
	{"no-archive-fsync", []string{"crashes", "convergence"}, []string{"power"}, []edit{
		{"internal/archivedb/db.go", "d.files = private{vfs.Default}", "d.files = unsynced{vfs.Default}"},
		{"internal/archivedb/db.go", "func newDB(", `type unsynced struct{ vfs.FS }
		type unsyncedFile struct{ vfs.File }
		func (u unsynced) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
			file, err := u.FS.Create(name, category)
			return unsyncedFile{file}, err
		}
		func (unsyncedFile) Sync() error { return nil }
		func (unsyncedFile) SyncData() error { return nil }
		func (unsyncedFile) SyncTo(int64) (bool, error) { return false, nil }
		func newDB(`},
	}},
	// Votes and the entries that set the cluster up are still synced. It comes back without
	// acknowledged sends or, if the kernel had written some pages and not others, with a damaged log.
	{"no-fsync", []string{"sends", "crashes"}, []string{"power"}, []edit{
		{"cluster/internal/raftstore/bolt.go", "Path: path,", "Path: path, NoSync: true,"},
		{"cluster/internal/raftstore/stable.go", "ss.store.bolt.Set(recordKey, record)",
			"errors.Join(ss.store.bolt.Set(recordKey, record), ss.store.bolt.Sync())"},
		{"cluster/internal/raftstore/log.go", "if s.OnAppend != nil {",
			"if entries[0].Index < 100 {\nerr = errors.Join(err, s.bolt.Sync())\n}\nif s.OnAppend != nil {"},
	}},
	{"map-order", []string{"digests"}, elections, []edit{{"fsm/message_recipient.go", "return to, recipients, nil",
		"recipients = nil\nfor recipient := range seenRecipient {\nrecipients = append(recipients, recipient)\n}\nreturn to, recipients, nil"}}},
	{"wiped-voter", []string{"sends"}, []string{"amnesia"}, []edit{
		{"cluster/internal/raftstore/store.go", "errors.Is(err, fs.ErrNotExist) {", "errors.Is(err, fs.ErrClosed) {"},
		{"cluster/internal/raftstore/store.go", "case string(s.Stable.get(keyOwner)) != id:", "case id == \"\":"},
		{"cluster/holdback.go", "behind := !own.Covers(remembered)", "behind := false"},
	}},
	// Once the spare node answers, founders that do not are taken to be empty.
	{"silence-as-empty", []string{"clusters"}, []string{"strand"}, []edit{{"cmd/ruche/internal/manifest/form.go", "r := found.at(addrs[i])",
		"r := found.at(addrs[i])\nspare := a.config.Peers[len(a.config.Peers)-1]\n" +
			"if r.Err != nil && found.at(spare).Err == nil && spare != a.config.Self.PeerAddr {\ncontinue\n}"}}},
	{"unknown-as-refused", []string{"outcomes"}, []string{"fray-peers", "kill-one"}, []edit{{"internal/refuse/refuse.go",
		"err.Applied = api.Applied_APPLIED_UNKNOWN", "err.Applied = api.Applied_APPLIED_NO"}}},
	{"anyone-marks", []string{"inboxes"}, elections, []edit{{"fsm/message_inbox.go", "d, err := t.ownDelivery(id)",
		"d, err := t.ownDelivery(id)\nif other := t.deliveries.Get(id); other != nil {\nd, err = other, nil\n}"}}},
	{"late-finish", []string{"completions"}, elections, []edit{{"fsm/work_finish.go", "return nil, staleFence(req.Fence)",
		"t.pendingConflicts = nil\nreturn &api.FinishResponse{Delivery: t.showDelivery(d)}, nil"}}},
	{"fast-clock", []string{"deadlines"}, elections, []edit{{"cluster/clock.go", "min(now.Sub(c.readAt), maxStep)",
		"2 * min(now.Sub(c.readAt), maxStep)"}}},
	{"wall-clock-leases", []string{"deadlines"}, []string{"clock", "calendar"}, []edit{{"cluster/clock.go",
		"min(now.Sub(c.readAt), maxStep)", "min(max(now.Round(0).Sub(c.readAt), 0), time.Minute)"}}},
	{"one-node-calendar", []string{"sends"}, []string{"calendar"}, []edit{{"cluster/clock.go",
		"agreed := medianOf(heard, len(voters), expected)", "agreed := max(now.UnixMilli(), slices.Min(append(heard, expected)))"}}},
	{"losers-dropped", []string{"conflicts"}, elections, []edit{{"fsm/key_conflict.go", "RECORDED, c)\n\tt.conflicts.Put(c)", "RECORDED, c)"}}},
	{"watch-gap", []string{"watches"}, elections, []edit{{"transport/watch.go", "poll.AfterRevision = new(page.Revision)",
		"poll.AfterRevision = nil"}}},
}
