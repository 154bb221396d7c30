// Package worktree asks git about one worktree and its repository. It knows nothing of clusters.
package worktree

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// section holds our settings in the repository's own config, which its worktrees share and no commit carries.
const section = "ruche."

// Tree is one worktree. Its paths are absolute, with no symbolic link.
type Tree struct {
	Root string
	// GitDir tells this worktree from every other, even after git has moved it.
	GitDir string
	// Prefix leads from Root to the folder that [Find] was given. It is empty or ends in a slash.
	Prefix string
	// IgnoreCase is git's core.ignorecase, which it sets where the file system takes Notes.md for notes.md.
	IgnoreCase bool

	commonDir string
	settings  map[string]string
}

// Find returns the worktree that holds a folder.
func Find(ctx context.Context, dir string) (*Tree, error) {
	out, err := git(ctx, dir, "rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir", "--show-prefix")
	if err != nil {
		dir, _ = filepath.Abs(dir)
		return nil, fmt.Errorf("%s is not in a git worktree (%w)", dir, err)
	}
	lines := strings.Split(strings.TrimSuffix(out, "\n"), "\n")
	if len(lines) != 4 {
		return nil, errors.New("git did not name the worktree; Ruche needs git 2.31 or later, and a path with no line break")
	}
	t := &Tree{Root: lines[0], GitDir: lines[1], commonDir: lines[2], Prefix: lines[3], settings: map[string]string{}}
	return t, t.readConfig(ctx)
}

// Around returns the worktree that holds the present folder, or nil. Outside one, it does not run git, which may be missing.
func Around(ctx context.Context) *Tree {
	dir, err := os.Getwd()
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	for ; err == nil; dir = filepath.Dir(dir) {
		if !isMissing(filepath.Join(dir, ".git")) {
			tree, _ := Find(ctx, ".")
			return tree
		}
		if dir == filepath.Dir(dir) {
			break
		}
	}
	return nil
}

func (t *Tree) readConfig(ctx context.Context) error {
	out, err := git(ctx, t.Root, "config", "--list", "--show-scope", "-z")
	for entry := range slices.Chunk(fields(out), 2) {
		scope := entry[0]
		key, value, hasValue := strings.Cut(entry[len(entry)-1], "\n")
		name, ours := strings.CutPrefix(key, section)
		if ours && scope == "local" {
			t.settings[name] = value
		}
		if key == "core.ignorecase" {
			t.IgnoreCase = !hasValue || IsTrue(value)
		}
	}
	return err
}

// IsTrue reads a setting's value as git reads a boolean.
func IsTrue(value string) bool {
	return slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(value))
}

// HasFile reports whether a path from the root is a plain file. The tree may be nil.
func (t *Tree) HasFile(path string) bool {
	if t == nil || strings.HasSuffix(path, "/") {
		return false
	}
	info, err := os.Stat(filepath.Join(t.Root, path))
	return err == nil && info.Mode().IsRegular()
}

// WasDeleted reports whether gitDir belonged to a linked worktree of this repository that has been removed,
// or that git worktree prune would remove.
func (t *Tree) WasDeleted(gitDir string) bool {
	if filepath.Dir(gitDir) != filepath.Join(t.commonDir, "worktrees") || isMissing(t.commonDir) {
		return false
	}
	link, err := os.ReadFile(filepath.Join(gitDir, "gitdir"))
	if err != nil {
		return isMissing(gitDir)
	}
	dotGit := strings.TrimSpace(string(link))
	if !filepath.IsAbs(dotGit) {
		dotGit = filepath.Join(gitDir, dotGit)
	}
	// A worktree is locked if it is on a drive that comes and goes.
	return isMissing(dotGit) && isMissing(filepath.Join(gitDir, "locked"))
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// SharesRepository reports whether two worktrees are of one repository.
func (t *Tree) SharesRepository(other *Tree) bool {
	return t.commonDir == other.commonDir
}

// Repository returns the name that a person would give the repository.
func (t *Tree) Repository() string {
	name := filepath.Base(t.commonDir)
	if strings.HasPrefix(name, ".") {
		name = filepath.Base(filepath.Dir(t.commonDir))
	}
	return strings.TrimSuffix(name, ".git")
}

// Label returns git's name for a linked worktree, or "" for the main one.
func (t *Tree) Label() string {
	if t.GitDir == t.commonDir {
		return ""
	}
	return filepath.Base(t.GitDir)
}

// Setting returns ruche.NAME from the repository's config, or "".
func (t *Tree) Setting(name string) string {
	return t.settings[name]
}

// Set changes a setting. An empty value removes it.
func (t *Tree) Set(ctx context.Context, name, value string) (err error) {
	switch value {
	case t.settings[name]:
	case "":
		_, err = git(ctx, t.Root, "config", "--local", "--unset-all", section+name)
	default:
		_, err = git(ctx, t.Root, "config", "--local", "--replace-all", section+name, value)
	}
	if err == nil {
		t.settings[name] = value
	}
	return err
}

// HooksDir returns where git looks for this worktree's hooks, whatever core.hooksPath says.
func (t *Tree) HooksDir(ctx context.Context) (string, error) {
	out, err := git(ctx, t.Root, "rev-parse", "--path-format=absolute", "--git-path", "hooks")
	return strings.TrimSuffix(out, "\n"), err
}

// Holds reports whether a path is among the worktree's own files.
func (t *Tree) Holds(path string) bool {
	return isUnder(path, t.Root) && !isUnder(path, t.commonDir)
}

// Owns reports whether a path is this worktree's or its repository's, and so no other's.
func (t *Tree) Owns(path string) bool {
	return isUnder(path, t.Root) || isUnder(path, t.commonDir)
}

func isUnder(path, dir string) bool {
	inside, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(inside)
}

// Others returns the repository's other worktrees that still exist.
func (t *Tree) Others(ctx context.Context) (others []*Tree) {
	out, _ := git(ctx, t.Root, "worktree", "list", "--porcelain")
	for line := range strings.Lines(out) {
		if dir, ok := strings.CutPrefix(strings.TrimSuffix(line, "\n"), "worktree "); ok {
			if other, err := Find(ctx, dir); err == nil && t.SharesRepository(other) && other.GitDir != t.GitDir {
				others = append(others, other)
			}
		}
	}
	return others
}

// Staged returns the paths that a commit would change: deleted ones, and both names of a renamed one.
// In a merge it leaves out those that come unchanged from the other side.
func (t *Tree) Staged(ctx context.Context) ([]string, error) {
	diff := []string{"diff", "--cached", "--name-only", "--no-renames", "--no-relative", "--ignore-submodules=none", "-z"}
	out, err := git(ctx, t.Root, diff...)
	if err != nil {
		return nil, err
	}
	paths := fields(out)
	if _, err := git(ctx, t.Root, "rev-parse", "--quiet", "--verify", "MERGE_HEAD"); err != nil {
		return paths, nil
	}
	out, err = git(ctx, t.Root, append(diff, "MERGE_HEAD", "--")...)
	differs := map[string]bool{}
	for _, path := range fields(out) {
		differs[path] = true
	}
	return slices.DeleteFunc(paths, func(path string) bool { return !differs[path] }), err
}

func fields(out string) []string {
	return strings.FieldsFunc(out, func(r rune) bool { return r == 0 })
}

func git(ctx context.Context, dir string, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, "git", append([]string{"-C", dir}, args...)...).Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok && len(failed.Stderr) > 0 {
		said, _, _ := bytes.Cut(failed.Stderr, []byte("\n"))
		return "", fmt.Errorf("git %s: %s", args[0], bytes.TrimPrefix(said, []byte("fatal: ")))
	}
	return string(out), err
}
