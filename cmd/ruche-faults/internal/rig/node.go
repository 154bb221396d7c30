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

// Node is a place for one node: its addresses, its disk and its process. The node in it may be replaced.
type Node struct {
	Index     int
	Slot, URL string

	rig  *Rig
	home string
	// addresses are the flags that place it, and launcher what its command line starts with.
	addresses, launcher []string
	// listen is its own peer port, behind a relay.
	listen string

	starting   sync.Mutex
	mu         sync.Mutex
	process    *Process
	generation int
	// A node that is wanted and has not joined, or the reverse, is put right by Mend. So is one that is ruined.
	wanted, joined, ruined bool
	// excused is set while the process has cause to stop by itself.
	excused bool
	hooks   Hooks
}

// Hooks are what a test build can be told to suffer.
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

// Name is the node's in its cluster. No two generations share one, so a removal that comes late hits nobody.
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

func (n *Node) change(do func()) {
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
	if !n.joined || n.process.Running() {
		return nil
	}
	args := slices.Concat(n.launcher, []string{
		n.rig.Binary, "serve", "--data-dir", n.Dir(), "--min-free", "4MiB", "--snapshot-after", n.rig.SnapshotAfter, "--verify-every", "2s",
	}, flags)
	env := append(n.rig.Environment(""), hooksVariable+"="+filepath.Join(n.home, "hooks.json"))
	n.process, err = Launch(args, env, nil, n.logPath(), n.ended)
	return err
}

// ended judges an exit that the rig did not bring about. Even with cause, a node must stop with an error, not a panic.
func (n *Node) ended(code int, said string) {
	n.mu.Lock()
	excused := n.excused || n.ruined || !n.wanted
	n.mu.Unlock()
	if !excused || code != 1 || !strings.Contains(said, "\nruche: ") {
		n.rig.History.Add(history.Record{Incident: &history.Incident{
			Check: "crashes", Text: fmt.Sprintf("%s exited with %d: %s", n.Slot, code, lastWords(said)),
		}})
	}
}

func lastWords(said string) string {
	for _, start := range []string{"\npanic: ", "\nfatal error: ", "\nruche: "} {
		if _, words, found := strings.Cut(said, start); found {
			said = words
			break
		}
	}
	words, _, _ := strings.Cut(said, "\n")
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

// Excuse lets the node stop by itself, until the next Mend.
func (n *Node) Excuse() {
	n.change(func() { n.excused = true })
}

// endExcuse kills a process that had cause to stop, and may still be about to.
func (n *Node) endExcuse() {
	var excused bool
	n.change(func() { excused = n.excused })
	if excused {
		n.Kill()
		n.change(func() { n.excused = false })
	}
}

// Ruin marks a node whose folder can no longer be trusted. Mend replaces it.
func (n *Node) Ruin() {
	n.change(func() { n.ruined = true })
}

// Hook changes what a test build suffers, across restarts too.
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

// Files lists those in the data folder.
func (n *Node) Files() (paths []string) {
	// A file that goes meanwhile is only left out.
	_ = filepath.WalkDir(n.Dir(), func(path string, entry os.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}
