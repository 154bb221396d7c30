package guard

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/ruchehq/ruche/cmd/ruche/internal/edit"
)

// Setting names ruche.guard in the repository's config, which holds the program to run.
const Setting = "guard"

// block is the hook's script. It names no path and does nothing without the setting, since a hook may
// be committed or shared with other repositories.
var block = edit.Block{Begin: "# ruche guard: begin", End: "# ruche guard: end",
	Body: `if ruche_program=$(git config --local --get ruche.` + Setting + `); then
	if command -v "$ruche_program" >/dev/null; then
		"$ruche_program" guard check </dev/null || exit 1
	else
		echo "ruche: $ruche_program is gone, so claims were not checked; run ruche guard again" >&2
	fi
fi`}

const (
	shebang = "#!/bin/sh\n"
	// asideSuffix marks a hook that is no shell script, and a folder beside the hooks with a link to it.
	// Run through that link, the hook keeps its name and its depth, on which many depend.
	asideSuffix = ".before-ruche"
	runAside    = `exec "$(cd "$(dirname "$0")" && pwd -P)` + asideSuffix + `/pre-commit" "$@"` + "\n"
)

var shellShebang = regexp.MustCompile(`^#!.*[/ ](ba|da|k|z|a)?sh(\s|$)`)

// Hook is a pre-commit hook, which may not exist yet.
type Hook struct {
	Path string
	// Husky runs its hooks with sh, executable or not, and only in a worktree where it has been installed.
	Husky bool
}

// HookIn returns the hook to change, given the folder where git looks.
func HookIn(dir string) Hook {
	// Husky overwrites the files in _ at each install, so the hook goes in the folder above.
	if filepath.Base(dir) == "_" && filepath.Base(filepath.Dir(dir)) == ".husky" {
		return Hook{filepath.Join(filepath.Dir(dir), "pre-commit"), true}
	}
	return Hook{Path: filepath.Join(dir, "pre-commit")}
}

// IsInstalled reports whether the hook holds the check.
func (h Hook) IsInstalled() bool {
	text, _ := os.ReadFile(h.Path)
	_, _, found := block.Cut(string(text))
	return found
}

// WillRun reports whether git would reach the check.
func (h Hook) WillRun() bool {
	_, err := os.Stat(filepath.Join(filepath.Dir(h.Path), "_", filepath.Base(h.Path)))
	return h.IsInstalled() && (!h.Husky || err == nil)
}

// Install puts the check at the top of a shell script, so that the script keeps its name and place,
// on which hook managers depend. Any other hook is moved aside, and runs after the check.
func (h Hook) Install() error {
	info, err := os.Lstat(h.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("git's hooks cannot be changed (%w); see core.hooksPath", err)
	}
	if target, err := os.Stat(h.Path); err == nil && target.Mode()&0o100 == 0 && !h.Husky {
		return fmt.Errorf("%s is not executable, so git ignores it, and the guard would switch it on; make it executable, or move it away",
			h.Path)
	}
	f, err := edit.Open(h.Path, 0o755)
	isLink := info != nil && !info.Mode().IsRegular()
	isShellScript := err == nil && !f.WasUTF16 && (!strings.HasPrefix(f.Text, "#!") || shellShebang.MatchString(f.Text))
	if info != nil && !h.IsInstalled() && (isLink || !isShellScript) {
		return h.wrap()
	} else if err != nil {
		return err
	}
	before, after, found := block.Cut(f.Text)
	switch first, rest, _ := strings.Cut(f.Text, "\n"); {
	case found:
	case info == nil:
		before = shebang
	case strings.HasPrefix(first, "#!"):
		before, after = first+"\n", rest
	default:
		before, after = "", f.Text
	}
	f.Text = before + block.String() + after
	return f.Save()
}

func (h Hook) wrap() error {
	aside := h.Path + asideSuffix
	if _, err := os.Stat(h.Path); err != nil {
		return fmt.Errorf("%s is a link to a file that does not exist; mend or remove it", h.Path)
	}
	if _, err := os.Lstat(aside); err == nil {
		return fmt.Errorf("%s must be moved aside, and %s is in the way; remove the one that you do not need", h.Path, aside)
	}
	link := h.asideLink()
	// One may be left from a hook that was replaced since.
	_ = os.Remove(link)
	target := filepath.Join("..", filepath.Base(filepath.Dir(aside)), filepath.Base(aside))
	if err := cmp.Or(os.MkdirAll(filepath.Dir(link), 0o755), os.Symlink(target, link)); err != nil {
		return err
	}
	if err := os.Rename(h.Path, aside); err != nil {
		return err
	}
	wrapper := &edit.File{Path: h.Path, Text: shebang + block.String() + runAside, Mode: 0o755}
	if err := wrapper.Save(); err != nil {
		return errors.Join(err, os.Rename(aside, h.Path))
	}
	return nil
}

func (h Hook) asideLink() string {
	return filepath.Join(filepath.Dir(h.Path)+asideSuffix, filepath.Base(h.Path))
}

// Remove leaves the hook as it was before [Hook.Install].
func (h Hook) Remove() error {
	if !h.IsInstalled() {
		return nil
	}
	f, err := edit.Open(h.Path, 0)
	if err != nil {
		return err
	}
	before, after, _ := block.Cut(f.Text)
	f.Text = before + after
	switch f.Text {
	case shebang:
		return os.Remove(h.Path)
	case shebang + runAside:
		return errors.Join(os.Rename(h.Path+asideSuffix, h.Path), os.Remove(h.asideLink()), os.Remove(filepath.Dir(h.asideLink())))
	}
	return f.Save()
}
