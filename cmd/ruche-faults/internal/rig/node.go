package rig

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
	"github.com/ruchehq/ruche/internal/disk"
)

// Node is a slot for one node: its addresses, its disk and its process. The node in it may be replaced.
type Node struct {
	Index     int
	Slot, URL string

	rig  *Rig
	home string
	// addresses are its address flags, and launcher is the prefix of its command line.
	addresses, launcher []string
	// listen is its own peer port, behind a relay.
	listen string

	starting   sync.Mutex
	mu         sync.Mutex
	process    *Process
	generation int
	// Repair adds a node that is wanted and has not joined, removes one in the reverse state, and replaces one that is
	// corrupted.
	wanted, joined, corrupted bool
	// mayExit is set while a fault gives the process a valid reason to exit.
	mayExit bool
	hooks   Hooks
}

// Hooks are the faults that a test build can inject into itself.
type Hooks struct {
	SkewSeconds, DiskDelayMs int64
	DiskFails                bool
}

// Dir is the data folder.
func (n *Node) Dir() string {
	return filepath.Join(n.mountPoint(), "data")
}

func (n *Node) mountPoint() string {
	return filepath.Join(n.home, "disk")
}

// Name returns the node's name in its cluster. Each generation has its own, so a delayed removal cannot remove a
// replacement.
func (n *Node) Name() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.generation > 0 {
		return fmt.Sprint(n.Slot, ".", n.generation+1)
	}
	return n.Slot
}

func (n *Node) identity() []string {
	return append([]string{"--data-dir", n.Dir(), "--name", n.Name()}, n.addresses...)
}

func (n *Node) locked(do func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	do()
}

func (n *Node) isMember() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.joined && n.wanted
}

// Start does nothing to a node that runs. The flags are for this run of it only.
func (n *Node) Start(flags ...string) (err error) {
	n.starting.Lock()
	defer n.starting.Unlock()
	n.mu.Lock()
	defer n.mu.Unlock()
	// From a manifest, a node that is being removed would join again.
	if !n.joined || n.process.Running() || n.rig.Manifest && !n.wanted {
		return nil
	}
	args := slices.Concat(n.launcher, []string{
		n.rig.Binary, "serve", "--data-dir", n.Dir(), "--min-free", "4MiB",
		"--snapshot-after", n.rig.SnapshotAfter, "--verify-every", "2s",
	}, n.manifestFlags(), flags)
	if tables, _ := filepath.Glob(filepath.Join(n.Dir(), "snapshots", "*[0-9]", "archive", "*.sst")); len(tables) > 0 {
		n.rig.archiveStarts.Add(1)
	}
	env := append(n.rig.Environment(""), hooksVariable+"="+filepath.Join(n.home, "hooks.json"))
	n.process, err = Launch(args, env, nil, n.logPath(), n.onUnexpectedExit)
	return err
}

// ArchiveStarts counts the times that a node has started from a checkpoint of its archive.
func (r *Rig) ArchiveStarts() int {
	return int(r.archiveStarts.Load())
}

// onUnexpectedExit records an exit that the rig did not cause as a crash, unless a fault allowed it and the node exited
// with an error message.
func (n *Node) onUnexpectedExit(code int, stderr string) {
	n.mu.Lock()
	mayExit := n.mayExit || n.corrupted || !n.wanted
	n.mu.Unlock()
	if !mayExit || code != 1 || !strings.Contains(stderr, "\nruche: ") {
		n.rig.History.Add(history.Record{Incident: &history.Incident{
			Check: "crashes", Text: fmt.Sprintf("%s exited with %d: %s", n.Slot, code, errorLine(stderr)),
		}})
	}
}

func errorLine(stderr string) string {
	for _, start := range []string{"\npanic: ", "\nfatal error: ", "\nruche: "} {
		if _, words, found := strings.Cut(stderr, start); found {
			stderr = words
			break
		}
	}
	words, _, _ := strings.Cut(stderr, "\n")
	return words
}

func (n *Node) running() *Process {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.process
}

// Kill is kill -9, and returns once the process has gone.
func (n *Node) Kill() { n.running().End(syscall.SIGKILL) }

// WhileDown kills the node, and lets no other fault start it until do returns.
func (n *Node) WhileDown(do func() error) error {
	n.starting.Lock()
	defer n.starting.Unlock()
	n.Kill()
	return do()
}

// Stop is SIGTERM, and returns once the process has gone.
func (n *Node) Stop() { n.running().End(syscall.SIGTERM) }

// Pause freezes the process.
func (n *Node) Pause() { n.running().Signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (n *Node) Resume() { n.running().Signal(syscall.SIGCONT) }

// AllowExit lets the node exit by itself, until the next Repair.
func (n *Node) AllowExit() {
	n.locked(func() { n.mayExit = true })
}

// disallowExit undoes AllowExit. It kills the process, which might otherwise still exit because of the fault.
func (n *Node) disallowExit() {
	var mayExit bool
	n.locked(func() { mayExit = n.mayExit })
	if mayExit {
		n.Kill()
		n.locked(func() { n.mayExit = false })
	}
}

// MarkCorrupted marks a node whose folder can no longer be trusted. Repair replaces it.
func (n *Node) MarkCorrupted() {
	n.locked(func() { n.corrupted = true })
}

// Hook changes a test build's hooks. They persist across restarts.
func (n *Node) Hook(change func(*Hooks)) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	change(&n.hooks)
	data, err := json.Marshal(n.hooks)
	if err != nil {
		return err
	}
	return disk.WriteFile(filepath.Join(n.home, "hooks.json"), data)
}

func (n *Node) logPath() string {
	return filepath.Join(n.rig.Dir, n.Slot+".log")
}

// LogBytes is the size of what the slot's nodes have logged.
func (n *Node) LogBytes() uint64 {
	info, err := os.Stat(n.logPath())
	if err != nil {
		return 0
	}
	return uint64(info.Size())
}

// Files lists the files in the data folder.
func (n *Node) Files() (paths []string) {
	// A file that is deleted during the walk is skipped.
	_ = filepath.WalkDir(n.Dir(), func(path string, entry os.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}
