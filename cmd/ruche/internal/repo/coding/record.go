// Package coding keeps a record of each coding session on this machine: which agent its bridge
// acts as, and how to recognise its commits and hooks. It holds no token, and never touches the network.
//
// A bridge holds a file lock for as long as it runs. The system drops the lock however the process
// ends, and keeps it while the process is only suspended, so the lock says exactly which are live.
package coding

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/process"
)

const (
	recordSuffix = ".json"
	lockSuffix   = ".lock"
)

// Folder holds the records of one saved context.
type Folder string

// Beside returns the folder that goes with a context's file.
func Beside(contextPath string) Folder {
	return Folder(filepath.Join(filepath.Dir(contextPath), "sessions"))
}

// Origin is where a session was started, and by what.
type Origin struct {
	// Client is claude, codex or cursor, or empty for any other.
	Client string `json:"client,omitempty"`
	// Host is the process that started the bridge.
	Host process.ID `json:"host"`
	// SessionID is Claude Code's, as it was when the bridge started. After /clear, the session has another.
	SessionID string `json:"sessionId,omitempty"`
	// Root and GitDir are the worktree's, or empty outside one.
	Root   string `json:"root,omitempty"`
	GitDir string `json:"gitDir,omitempty"`
}

// Swarm names a swarm among those of every cluster.
type Swarm struct {
	Cluster string `json:"cluster,omitempty"`
	Name    string `json:"name,omitempty"`
}

// Record is one bridge, which may have ended.
type Record struct {
	Origin
	// Instance is the name on the bridge's leases.
	Instance string    `json:"instance"`
	Started  time.Time `json:"started"`
	// Threads are the Codex threads that have called it.
	Threads []string `json:"threads,omitempty"`
	Swarm   Swarm    `json:"swarm"`
	// Seat is which of its worktree's agents it has chosen. It is empty if the bridge was told who to be.
	Seat contexts.Seat `json:"seat,omitempty"`
	// Agent is set once it has had a lease.
	Agent string `json:"agent,omitempty"`

	Live bool `json:"-"`
	// path lacks the suffix.
	path string
}

// Records returns all that can be read.
func (f Folder) Records() (records []Record) {
	entries, _ := os.ReadDir(string(f))
	for _, entry := range entries {
		name, isRecord := strings.CutSuffix(entry.Name(), recordSuffix)
		r := Record{path: filepath.Join(string(f), name)}
		if isRecord && contexts.ReadJSON(r.path+recordSuffix, &r) == nil {
			r.Live = isLocked(r.path + lockSuffix)
			records = append(records, r)
		}
	}
	return records
}

// Forget removes the records of bridges that have ended, if unwanted picks them.
func (f Folder) Forget(unwanted func(Record) bool) {
	for _, r := range f.Records() {
		if !r.Live && unwanted(r) {
			r.remove()
		}
	}
}

// remove ignores failures, since the record of a bridge that has ended misleads nobody.
func (r Record) remove() {
	_ = os.Remove(r.path + recordSuffix)
	_ = os.Remove(r.path + lockSuffix)
}

func isLocked(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

// matching returns the records that pass a test.
func matching(records []Record, test func(Record) bool) []Record {
	return slices.DeleteFunc(slices.Clone(records), func(r Record) bool { return !test(r) })
}
