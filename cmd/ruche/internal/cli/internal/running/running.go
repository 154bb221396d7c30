// Package running is what "ruche work" shares with the ruche commands of its program: which task the program runs, the
// step names that it has used, whether it has suspended the task or stopped its run, and whether it has met a failure that a retry
// would repeat. All but the first are private files that last as long as the program. So are the pipes over which a verb asks
// the worker to send the program's output.
package running

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/ruchehq/ruche/api"
)

// The variables that "ruche work" sets for the verbs. RUCHE_FENCE would not do, since "ruche lock" replaces it.
const (
	FenceVariable     = "RUCHE_TASK_FENCE"
	NamesVariable     = "RUCHE_NAMES_FILE"
	SuspendedVariable = "RUCHE_SUSPENDED_FILE"
	StoppedVariable   = "RUCHE_STOPPED_FILE"
	FinalVariable     = "RUCHE_FINAL_FILE"
)

// Task is one attempt at a task.
type Task struct {
	Delivery, Fence uint64
}

// Own returns the task of the program that runs this command. It is the zero Task outside "ruche work".
func Own() Task {
	delivery, _ := strconv.ParseUint(os.Getenv("RUCHE_DELIVERY_ID"), 10, 64)
	fence, _ := strconv.ParseUint(os.Getenv(FenceVariable), 10, 64)
	return Task{delivery, fence}
}

// withFile calls use with one of the program's files, locked, and with its content. For another task than the program's
// own, it passes a file that keeps nothing.
func (t Task) withFile(variable string, use func(file *os.File, content string) error) error {
	own := t == Own()
	path := os.DevNull
	if own {
		path = os.Getenv(variable)
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND, 0)
	if err != nil {
		return fmt.Errorf("the file that ruche work names in %s cannot be used: %w", variable, err)
	}
	defer file.Close()
	if own {
		if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
			return fmt.Errorf("lock %s: %w", path, err)
		}
	}
	content, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	return use(file, string(content))
}

// Suspend runs a request that suspends the task, and lets "ruche work" know. It does nothing if the program has already
// suspended it. The mark is written first, so that it is there even if this process is killed once the request is out.
func (t Task) Suspend(request func() error) error {
	return t.withFile(SuspendedVariable, func(file *os.File, mark string) error {
		if mark != "" {
			return nil
		}
		if _, err := file.WriteString("suspended\n"); err != nil {
			return err
		}
		err := request()
		if reason := api.ReasonOf(err); reason != "" && reason != api.ReasonOutcomeUnknown && t == Own() {
			return errors.Join(err, file.Truncate(0))
		}
		return err
	})
}

// IsSuspended reports whether this run of the program has suspended the task.
func (t Task) IsSuspended() (suspended bool, err error) {
	err = t.withFile(SuspendedVariable, func(_ *os.File, mark string) error {
		suspended = mark != ""
		return nil
	})
	return suspended, err
}

// NoteFinal records that a verb is about to exit with a code, for a cause that another attempt would only repeat.
// If the program exits with the same code, the task gets this outcome in place of a retry.
func (t Task) NoteFinal(code int, outcome api.Outcome) error {
	return t.withFile(FinalVariable, func(file *os.File, _ string) error {
		_, err := fmt.Fprintln(file, code, outcome)
		return err
	})
}

// FinalOutcome returns the last outcome that was noted for an exit code, given the content of the file.
func FinalOutcome(notes string, code int) (outcome api.Outcome, found bool) {
	for line := range strings.Lines(notes) {
		if name, matches := strings.CutPrefix(strings.TrimSpace(line), fmt.Sprint(code, " ")); matches {
			outcome = api.Outcome(api.Outcome_value[name])
		}
	}
	return outcome, outcome == api.Outcome_OUTCOME_FAILED || outcome == api.Outcome_OUTCOME_DEAD
}

// ErrNameInUse is returned by [Task.HoldName] while another process holds the name.
var ErrNameInUse = errors.New("the name is in use")

// HoldName keeps the program's other processes from holding a name until release is called.
func (t Task) HoldName(name string) (release func(), err error) {
	if t != Own() {
		return func() {}, nil
	}
	file, err := os.Create(pathFor("name", name))
	if err != nil {
		return nil, err
	}
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if err == nil {
		return func() { file.Close() }, nil
	}
	file.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, ErrNameInUse
	}
	return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
}

// pathFor returns the path of the program's file of some kind for a name, which may be any text.
func pathFor(kind, name string) string {
	return filepath.Join(Folder(), fmt.Sprintf("%s-%x", kind, sha256.Sum256([]byte(name))))
}

// HasUsed reports whether this run of the program has used any of some names.
func (t Task) HasUsed(kind string, names []string) (found bool, err error) {
	err = t.withFile(NamesVariable, func(_ *os.File, content string) error {
		used := linesOf(content)
		found = slices.ContainsFunc(names, func(name string) bool { return used[nameLine(kind, name)] })
		return nil
	})
	return found, err
}

func nameLine(kind, name string) string {
	return strconv.Quote(kind+name) + "\n"
}

func linesOf(content string) map[string]bool {
	lines := map[string]bool{}
	for line := range strings.Lines(content) {
		lines[line] = true
	}
	return lines
}

// WithNames calls use with a function that makes names unique within this run of the program. As in the clients, a name
// that repeats becomes NAME#2 and so on. Each kind has its own names.
func (t Task) WithNames(kind string, use func(unique func(name string) string)) error {
	return t.withFile(NamesVariable, func(file *os.File, content string) error {
		used, repeats := linesOf(content), map[string]int{}
		var added strings.Builder
		use(func(given string) string {
			name := given
			for used[nameLine(kind, name)] {
				repeats[given]++
				name = fmt.Sprintf("%s#%d", given, repeats[given]+1)
			}
			used[nameLine(kind, name)] = true
			added.WriteString(nameLine(kind, name))
			return name
		})
		_, err := file.WriteString(added.String())
		return err
	})
}

// Folder returns a private folder that is removed when the program ends, or "" outside "ruche work".
func Folder() string {
	folder, _ := filepath.Split(os.Getenv(NamesVariable))
	return folder
}
