package bridge

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/glob"
	"github.com/ruchehq/ruche/internal/grant"
	"github.com/ruchehq/ruche/internal/refuse"
)

// resources normalises paths as the cluster does, relative to the repository's root, however a model wrote them.
func (t *toolCall) resources(paths []string, shared bool) (all []*api.Resource, err error) {
	hasOptions, err := t.c.Supports(t.ctx, api.FeaturePathOptions)
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		r := &api.Resource{Resource: path, Shared: shared}
		all = append(all, r)
		if strings.HasPrefix(path, grant.Name) {
			continue
		}
		pattern := t.fromRoot(strings.TrimPrefix(path, grant.Path))
		if hasOptions {
			r.File = glob.NamesFile(pattern) || t.Tree.HasFile(pattern)
			r.IgnoreCase = t.Tree != nil && t.Tree.IgnoreCase
		}
		pattern, err = glob.Normalise(norm.NFC.String(pattern), r.File)
		if err != nil {
			return nil, refuse.Invalid("%s would protect nothing: %v", refuse.Quote(path), err)
		}
		r.Resource = grant.Path + pattern
	}
	return all, nil
}

// fromRoot makes a path relative to the repository's root, following symbolic links. A path outside
// the worktree is returned unchanged, to be refused later.
func (t *toolCall) fromRoot(path string) string {
	if t.Tree == nil || path == "" || slices.Contains(strings.Split(path, "/"), "..") {
		return path
	}
	full := path
	if !filepath.IsAbs(path) {
		// The host may run in a subfolder, and the model may have counted from there.
		if first, _, _ := strings.Cut(strings.TrimPrefix(path, "./"), "/"); !t.exists(first) && t.exists(t.Tree.Prefix+first) {
			path = t.Tree.Prefix + path
		}
		full = filepath.Join(t.Tree.Root, path)
	}
	// An edit through a link changes its target.
	full = resolved(full)
	inside, err := filepath.Rel(t.rootOf(full), full)
	if err != nil || !filepath.IsLocal(inside) {
		return path
	}
	if info, err := os.Stat(full); err == nil && info.IsDir() || strings.HasSuffix(path, "/") {
		inside += "/"
	}
	return filepath.ToSlash(inside)
}

// rootOf finds a worktree that lies inside this one, as those of Claude Code do.
func (t *toolCall) rootOf(path string) string {
	for dir := filepath.Dir(path); len(dir) > len(t.Tree.Root) && strings.HasPrefix(dir, t.Tree.Root+"/"); dir = filepath.Dir(dir) {
		if link, _ := os.ReadFile(filepath.Join(dir, ".git")); filepath.Base(filepath.Dir(string(link))) == "worktrees" {
			return dir
		}
	}
	return t.Tree.Root
}

// resolved follows the links in as much of a path as exists.
func resolved(path string) string {
	path = filepath.Clean(path)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if dir := filepath.Dir(path); dir != path {
		return filepath.Join(resolved(dir), filepath.Base(path))
	}
	return path
}

func (t *toolCall) exists(path string) bool {
	_, err := os.Lstat(filepath.Join(t.Tree.Root, path))
	return err == nil
}

// isNew reports whether a claim names something that the worktree lacks, which may be a typo.
func (t *toolCall) isNew(r *api.Resource) bool {
	pattern, isPath := strings.CutPrefix(r.Resource, grant.Path)
	literal := glob.Prefix(pattern)
	return isPath && t.Tree != nil && !t.exists(literal[:strings.LastIndex(literal, "/")+1])
}

// pathOf shows a resource as the tools take it.
func pathOf(resource string) string {
	path := strings.TrimPrefix(resource, grant.Path)
	if strings.ContainsAny(path, ` ,"`) || len(path) > 2*previewBytes {
		return quoted(path, 2*previewBytes)
	}
	return path
}

func pathsOf(resources []*api.Resource) (paths []string) {
	for _, r := range resources {
		if path := pathOf(r.Resource); r.Shared {
			paths = append(paths, path+" (shared)")
		} else {
			paths = append(paths, path)
		}
	}
	return paths
}

// compare applies a test to two paths' patterns. Names only equal each other.
func compare(a, b *api.Resource, test func(a, b string) bool) bool {
	patternA, isPathA := strings.CutPrefix(a.Resource, grant.Path)
	patternB, isPathB := strings.CutPrefix(b.Resource, grant.Path)
	if a.IgnoreCase || b.IgnoreCase {
		patternA, patternB = glob.Fold(patternA), glob.Fold(patternB)
	}
	return a.Resource == b.Resource || isPathA && isPathB && test(patternA, patternB)
}

func overlaps(a, b *api.Resource) bool {
	return compare(a, b, func(a, b string) bool {
		_, ok, _ := glob.Overlap(a, b)
		return ok
	})
}

// covers reports whether a claim on outer makes a claim on inner redundant.
func covers(outer, inner *api.Resource) bool {
	return (inner.Shared || !outer.Shared) && compare(outer, inner, func(outer, inner string) bool {
		ok, _ := glob.Covers(outer, inner)
		return ok
	})
}
