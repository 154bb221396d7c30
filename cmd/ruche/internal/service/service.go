// Package service has the user's service manager run a local cluster: systemd on Linux, and launchd on macOS.
// It owns one definition file, and calls systemctl or launchctl. It never touches the cluster's folder, and prints nothing.
package service

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ruchehq/ruche/internal/disk"
	"github.com/ruchehq/ruche/internal/refuse"
)

// stopSeconds is how long the cluster has to stop before it is killed. A node may have a snapshot to finish.
const stopSeconds = 90

// Definition is what the service runs. Both paths are absolute.
type Definition struct {
	Program, DataDir string
}

// runVerb comes between the program and the folder in the service's command.
var runVerb = []string{"service", "run", "--data-dir"}

func (d Definition) command() []string {
	return slices.Concat([]string{d.Program}, runVerb, []string{d.DataDir})
}

// Check refuses a path that a definition file cannot hold.
func (d Definition) Check() error {
	isUnfit := func(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Noncharacter_Code_Point, r) }
	for _, path := range []string{d.Program, d.DataDir} {
		if !utf8.ValidString(path) || strings.ContainsFunc(path, isUnfit) {
			return refuse.Invalid("a service cannot use the path %q, which has a control character or is not UTF-8; rename it", path)
		}
	}
	return nil
}

// State is what the service manager says of the service.
type State struct {
	// PID is 0 unless its process is running.
	PID int
	// Detail is the state in the manager's own words.
	Detail string
}

// system is what differs between service managers.
type system interface {
	// State fails if the manager cannot be reached.
	State(context.Context) (State, error)
	// Start loads the definition, and starts the service now and at each login.
	Start(context.Context) error
	// Stop returns once the process has ended. The service need not be running.
	Stop(context.Context) error

	encode(Definition) []byte
	// decode returns the command in what encode wrote.
	decode([]byte) []string
	// remove deletes the definition of a stopped service.
	remove(context.Context) error
}

// Manager is the user's service manager.
type Manager struct {
	system
	// Path is the definition file.
	Path string
	// Errors says where to read why the service has failed.
	Errors string
}

// Open returns this system's manager. It does not call it yet.
func Open() (*Manager, error) {
	switch runtime.GOOS {
	case "linux":
		return openSystemd()
	case "darwin":
		return openLaunchd()
	}
	return nil, fmt.Errorf("services need Linux or macOS, and this is %s; use: ruche up", runtime.GOOS)
}

// Installed returns the zero Definition if there is no service. It refuses a file that Write did not make.
func (m *Manager) Installed() (Definition, error) {
	data, err := os.ReadFile(m.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return Definition{}, nil
	}
	if err != nil {
		return Definition{}, err
	}
	if command := m.decode(data); len(command) > 0 {
		if d := (Definition{command[0], command[len(command)-1]}); slices.Equal(command, d.command()) {
			return d, nil
		}
	}
	return Definition{}, refuse.Invalid(
		"%s runs a command that ruche service did not write; stop that service, and move the file away", m.Path)
}

// Write creates or replaces the definition file.
func (m *Manager) Write(d Definition) error {
	if err := os.MkdirAll(filepath.Dir(m.Path), 0o700); err != nil {
		return err
	}
	if err := disk.WriteFile(m.Path, m.encode(d)); err != nil {
		return err
	}
	// It holds no secret, and systemd warns of a unit that others cannot read.
	return os.Chmod(m.Path, 0o644)
}

// Remove stops the service, and deletes its definition.
func (m *Manager) Remove(ctx context.Context) error {
	if err := m.Stop(ctx); err != nil {
		return err
	}
	return m.remove(ctx)
}

// run returns a tool's standard output. Its error has the tool's own words.
func run(ctx context.Context, tool string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, tool, args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if said := strings.TrimSpace(stderr.String()); err != nil && said != "" {
		err = fmt.Errorf("%s (%w)", said, err)
	}
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", tool, strings.Join(args, " "), err)
	}
	return string(out), nil
}

// field returns the rest of the first line that starts with a prefix, after any indent.
func field(text, prefix string) string {
	for line := range strings.Lines(text) {
		if value, found := strings.CutPrefix(strings.TrimSpace(line), prefix); found {
			return value
		}
	}
	return ""
}
