// Package process tells which program this process runs, and which processes it descends from.
// It only reads, and sends no signal.
package process

import "os"

// maxAncestors bounds the walk, since a process may end and its id be reused while it goes on.
const maxAncestors = 64

// ID names one process, even after the system has given its number to another.
type ID struct {
	PID int `json:"pid"`
	// Start is in the system's own unit.
	Start uint64 `json:"start"`
}

// Ancestors returns this process's parent, then that one's, and so on. It leaves out the first
// process, from which all descend, and stops at one that a sandbox hides.
func Ancestors() (chain []ID) {
	for pid := os.Getppid(); pid > 1 && len(chain) < maxAncestors; {
		start, parent, err := inspect(pid)
		if err != nil {
			break
		}
		chain = append(chain, ID{pid, start})
		pid = parent
	}
	return chain
}

// Parent returns the zero ID if there is none to name.
func Parent() ID {
	chain := Ancestors()
	if len(chain) == 0 {
		return ID{}
	}
	return chain[0]
}

// IsRunning reports whether the process has yet to end.
func (id ID) IsRunning() bool {
	start, _, err := inspect(id.PID)
	return id.PID != 0 && err == nil && start == id.Start
}
