// Package outbox keeps the commands of agents that are offline, and replays them. An entry
// is on disk before it is reported, and leaves only once the cluster holds what it carried.
package outbox

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/lockedfile"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/internal/disk"
	"github.com/ruchehq/ruche/internal/refuse"
)

// Adding takes filesLock only, so that it never waits for the network. Whoever takes both takes syncLock first.
const (
	filesLock = "files.lock"
	syncLock  = "sync.lock"
)

// Box is the folder of an outbox. It need not exist yet.
type Box string

func (b Box) lock(name string) (unlock func(), err error) {
	if err := os.MkdirAll(string(b), 0o700); err != nil {
		return nil, fmt.Errorf("open the outbox: %w", err)
	}
	return lockedfile.MutexAt(filepath.Join(string(b), name)).Lock()
}

func (b Box) path(number uint64) string {
	return filepath.Join(string(b), fmt.Sprintf("%08d.json", number))
}

func (b Box) read(number uint64) (*Entry, error) {
	e := &Entry{}
	err := contexts.ReadJSON(b.path(number), e)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	e.Number = number
	if err == nil {
		err = e.decode()
	}
	if err != nil {
		return nil, fmt.Errorf("entry %d of the outbox cannot be read: %w; repair %s, or move it away", number, err, b.path(number))
	}
	return e, nil
}

func (b Box) save(e *Entry) error {
	if err := e.encode(); err != nil {
		return err
	}
	return contexts.WriteJSON(b.path(e.Number), e)
}

func (b Box) remove(number uint64) error {
	if err := os.Remove(b.path(number)); err != nil {
		return err
	}
	return disk.SyncDir(string(b))
}

// removeTempFiles removes what a killed process left half written. What it cannot remove does no harm.
func (b Box) removeTempFiles() {
	files, _ := os.ReadDir(string(b))
	for _, file := range files {
		if strings.HasSuffix(file.Name(), ".tmp") {
			_ = os.Remove(filepath.Join(string(b), file.Name()))
		}
	}
}

// Entries returns every caller's, oldest first.
func (b Box) Entries() ([]*Entry, error) {
	unlock, err := b.lock(filesLock)
	if err != nil {
		return nil, err
	}
	defer unlock()
	return b.entries()
}

func (b Box) entries() (entries []*Entry, err error) {
	files, err := os.ReadDir(string(b))
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		if number, err := strconv.ParseUint(strings.TrimSuffix(file.Name(), ".json"), 10, 64); err == nil {
			e, err := b.read(number)
			if err != nil {
				return nil, err
			}
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// Of returns the entries that are one caller's.
func Of(owner Owner, entries []*Entry) []*Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e *Entry) bool { return !e.Owner.Is(owner) })
}

// Queued is the result of [Box.Add].
type Queued struct {
	*Entry
	// Existing is set if the same command was already queued under that idempotency key.
	Existing bool
	// Rival is an earlier write of the caller's to the same key on the same parent. Both cannot win.
	Rival *Entry
}

// Add queues a command, under a new idempotency key if it has none. A write with no parent
// follows the caller's last queued write of its key.
func (b Box) Add(owner Owner, req Request, now time.Time) (Queued, error) {
	unlock, err := b.lock(filesLock)
	if err != nil {
		return Queued{}, err
	}
	defer unlock()
	entries, err := b.entries()
	if err != nil {
		return Queued{}, err
	}
	q := Queued{Entry: &Entry{Number: 1, Owner: owner, QueueTime: now.UTC(), Request: req}}
	if len(entries) > 0 {
		q.Number += entries[len(entries)-1].Number
	}
	entries = slices.DeleteFunc(Of(owner, entries), func(e *Entry) bool { return e.Request.GetMeta().GetSwarm() != req.GetMeta().GetSwarm() })
	if q.key() == "" {
		req.GetMeta().IdempotencyKey = "outbox-" + strings.ToLower(rand.Text())
	} else if i := slices.IndexFunc(entries, func(e *Entry) bool { return e.key() == q.key() }); i >= 0 {
		return repeat(entries[i], req)
	}
	if err := q.link(entries); err != nil {
		return Queued{}, err
	}
	// The folder may be new.
	return q, errors.Join(b.save(q.Entry), disk.SyncDir(filepath.Dir(string(b))))
}

func repeat(first *Entry, req Request) (Queued, error) {
	_, parent := keyAndParent(req)
	if _, firstParent := keyAndParent(first.Request); parent != nil && *parent == nil && first.Follows != 0 {
		*parent = *firstParent
	}
	if !proto.Equal(first.Request, req) {
		return Queued{}, refuse.With(api.ReasonKeyReused,
			"entry %d of the outbox has this idempotency key and other content; use a new key", first.Number)
	}
	return Queued{Entry: first, Existing: true}, nil
}

// link gives a write with no parent the parent of the queued write that it follows, until that one applies. If
// that one loses, so does this. It also finds a rival: an earlier write on the same parent.
func (q *Queued) link(earlier []*Entry) error {
	key, parent := keyAndParent(q.Request)
	if parent == nil {
		return nil
	}
	for _, e := range slices.Backward(earlier) {
		switch other, otherParent := keyAndParent(e.Request); {
		case otherParent == nil || other != key:
		case *parent == nil:
			q.Follows, *parent = e.Number, *otherParent
			return nil
		case **parent == **otherParent:
			q.Rival = e
			return nil
		}
	}
	if *parent == nil {
		return refuse.Invalid("you have no queued write of key %s; give its revision as the parent", refuse.Quote(key))
	}
	return nil
}

// Drop removes an entry, once show has returned nil for it.
func (b Box) Drop(number uint64, show func(*Entry) error) error {
	for _, name := range []string{syncLock, filesLock} {
		unlock, err := b.lock(name)
		if err != nil {
			return err
		}
		defer unlock()
	}
	e, err := b.read(number)
	if errors.Is(err, fs.ErrNotExist) {
		return noEntry(number)
	} else if err != nil {
		return err
	}
	if err := show(e); err != nil {
		return err
	}
	if err := b.relink(e); err != nil {
		return err
	}
	return b.remove(number)
}

// relink makes the entries that follow a dropped entry follow its predecessor.
func (b Box) relink(gone *Entry) error {
	entries, err := b.entries()
	_, parent := keyAndParent(gone.Request)
	for _, e := range entries {
		if _, field := keyAndParent(e.Request); e.Follows == gone.Number && field != nil && parent != nil {
			e.Follows, *field = gone.Follows, *parent
			err = errors.Join(err, b.save(e))
		}
	}
	return err
}

func noEntry(number uint64) error {
	return refuse.With(api.ReasonNotFound, "the outbox has no entry %d", number)
}
