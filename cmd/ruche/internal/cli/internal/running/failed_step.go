package running

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/ruchehq/ruche/internal/refuse"
)

// TryStep calls step, unless one of this name has failed in this run of the program. Then it stops the run instead: the
// step that failed may succeed in the next run, which would shift the counters of the others. The caller must hold the name.
func (t Task) TryStep(name string, step func() error) error {
	if t != Own() {
		return step()
	}
	path := pathFor("failure", name)
	failure, err := os.ReadFile(path)
	if err == nil {
		return t.stop(fmt.Sprintf("step %s failed (%s), and its name was used again, so a rerun could swap their outputs; "+
			"retry inside the step, or give each call its own name", refuse.Quote(name), failure))
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// This is written first, so that it is there even if this process is killed.
	if err := os.WriteFile(path, []byte("it was cut off"), 0o600); err != nil {
		return err
	}
	if err := step(); err != nil {
		// If this cannot be written, the file still marks the failure.
		_ = os.WriteFile(path, []byte(err.Error()), 0o600)
		return err
	}
	return os.Remove(path)
}

// stop makes "ruche work" retry the task however the program exits, and returns the reason. The first reason is kept.
func (t Task) stop(reason string) error {
	return t.withFile(StoppedVariable, func(file *os.File, earlier string) (err error) {
		if earlier == "" {
			_, err = file.WriteString(reason)
		}
		return cmp.Or[error](err, refuse.Invalid("%s", reason))
	})
}

// CheckStopped returns an error that says why this run of the program has been stopped, or nil if it has not.
func (t Task) CheckStopped() error {
	return t.withFile(StoppedVariable, func(_ *os.File, reason string) error {
		if reason == "" {
			return nil
		}
		return refuse.Invalid("%s", reason)
	})
}
