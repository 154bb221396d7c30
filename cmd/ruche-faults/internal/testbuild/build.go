// Package testbuild builds ruche with fault hooks, and with planted bugs. Both are laid over
// the source at build time, so the checkout and the release hold no trace of them.
package testbuild

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/rig"
)

const module = "github.com/ruchehq/ruche"

//go:embed hooks.go.txt
var hooksSource string

// edit replaces a text that is in a file exactly once.
type edit struct {
	file, old, new string
}

// overlay maps the path of each file that differs to its content.
type overlay map[string]string

func (o overlay) apply(root string, e edit) error {
	path := filepath.Join(root, e.file)
	if _, read := o[path]; !read {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		o[path] = string(data)
	}
	if count := strings.Count(o[path], e.old); count != 1 {
		return fmt.Errorf("%s has %q %d times, so the edit must be brought up to date", e.file, e.old, count)
	}
	o[path] = strings.Replace(o[path], e.old, e.new, 1)
	return nil
}

func goTool(ctx context.Context, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, "go", args...).Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("go %s: %s", args[0], failure.Stderr)
	}
	return strings.TrimSpace(string(out)), err
}

// overlayOf skews the wall clock in package time itself, so that it jumps for the whole process.
func overlayOf(ctx context.Context, mutants []Mutant) (overlay, error) {
	root, err := goTool(ctx, "list", "-m", "-f", "{{.Dir}}", module)
	if err != nil {
		return nil, fmt.Errorf("run this in a checkout of Ruche: %w", err)
	}
	goroot, err := goTool(ctx, "env", "GOROOT")
	if err != nil {
		return nil, err
	}
	o := overlay{
		filepath.Join(root, "cluster/internal/raftstore/hooks.go"): hooksSource,
		filepath.Join(goroot, "src/time/skew.go"):                  "package time\n\nimport \"sync/atomic\"\n\nvar Skew atomic.Int64\n",
	}
	err = errors.Join(
		o.apply(goroot, edit{"src/time/time.go", "\tsec, nsec, mono := runtimeNow()\n", "\tsec, nsec, mono := runtimeNow()\n\tsec += Skew.Load()\n"}),
		o.apply(root, edit{"cluster/internal/raftstore/store.go", "err := transaction()", "err := throughHooks(transaction)"}))
	for _, m := range mutants {
		for _, e := range m.edits {
			err = errors.Join(err, o.apply(root, e))
		}
	}
	return o, err
}

// Build writes a test build to a path.
func Build(ctx context.Context, path string, mutants ...Mutant) error {
	o, err := overlayOf(ctx, mutants)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "ruche-overlay-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	replace := map[string]string{}
	for original, content := range o {
		replace[original] = filepath.Join(dir, fmt.Sprint(len(replace), ".go"))
		err = errors.Join(err, os.WriteFile(replace[original], []byte(content), 0o600))
	}
	index, failure := json.Marshal(map[string]any{"Replace": replace})
	err = errors.Join(err, failure, os.WriteFile(filepath.Join(dir, "overlay.json"), index, 0o600))
	if err != nil {
		return err
	}
	_, err = goTool(ctx, "build", "-overlay", filepath.Join(dir, "overlay.json"), "-o", path,
		"-ldflags", "-X "+module+"/internal/build.version="+rig.HookedVersion, module+"/cmd/ruche")
	return err
}
