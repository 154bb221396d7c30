package bridge

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/glob"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	pathPrefix = "path:"
	namePrefix = "name:"
)

// resources spells paths as the cluster does, from the repository's root, whichever way a model gave them.
func (t *turn) resources(paths []string, shared bool) (all []*api.Resource, err error) {
	for _, path := range paths {
		resource := path
		if !strings.HasPrefix(path, namePrefix) {
			pattern, err := glob.Normalise(norm.NFC.String(t.fromRoot(strings.TrimPrefix(path, pathPrefix))))
			if err != nil {
				return nil, refuse.Invalid("%s would protect nothing: %v", refuse.Quote(path), err)
			}
			resource = pathPrefix + pattern
		}
		all = append(all, &api.Resource{Resource: resource, Shared: shared})
	}
	return all, nil
}

// fromRoot uses the disk for what the cluster cannot know. What it cannot place, it leaves to be refused.
func (t *turn) fromRoot(path string) string {
	if t.Tree == nil || path == "" {
		return path
	}
	if first, _, _ := strings.Cut(strings.TrimPrefix(path, "./"), "/"); filepath.IsAbs(path) {
		if target, _ := filepath.EvalSymlinks(path); target == t.Tree.Root {
			return "."
		}
		inside, err := filepath.Rel(t.Tree.Root, resolved(path))
		if err != nil || !filepath.IsLocal(inside) {
			return path
		}
		if strings.HasSuffix(path, "/") {
			inside += "/"
		}
		path = filepath.ToSlash(inside)
	} else if !t.exists(first) && t.exists(t.Tree.Prefix+first) {
		// The host runs in a subfolder, and the model has counted from there.
		path = t.Tree.Prefix + path
	}
	if info, err := os.Lstat(filepath.Join(t.Tree.Root, path)); err == nil && info.IsDir() {
		return path + "/"
	}
	return path
}

// resolved follows the links in a path's folders, as far as those exist.
func resolved(path string) string {
	path = filepath.Clean(path)
	dir := filepath.Dir(path)
	if dir == path {
		return path
	}
	if target, err := filepath.EvalSymlinks(dir); err == nil {
		return filepath.Join(target, filepath.Base(path))
	}
	return filepath.Join(resolved(dir), filepath.Base(path))
}

func (t *turn) exists(path string) bool {
	_, err := os.Lstat(filepath.Join(t.Tree.Root, path))
	return err == nil
}

// isNew reports whether a claim names something that the worktree lacks, which may be a slip.
func (t *turn) isNew(r *api.Resource) bool {
	pattern, isPath := strings.CutPrefix(r.Resource, pathPrefix)
	literal := glob.Prefix(pattern)
	return isPath && t.Tree != nil && !t.exists(literal[:strings.LastIndex(literal, "/")+1])
}

// pathOf shows a resource as the tools take it.
func pathOf(resource string) string {
	path := strings.TrimPrefix(resource, pathPrefix)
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
	patternA, isPathA := strings.CutPrefix(a.Resource, pathPrefix)
	patternB, isPathB := strings.CutPrefix(b.Resource, pathPrefix)
	return a.Resource == b.Resource || isPathA && isPathB && test(patternA, patternB)
}

func overlaps(a, b *api.Resource) bool {
	return compare(a, b, func(a, b string) bool {
		_, ok, _ := glob.Overlap(a, b)
		return ok
	})
}

// covers reports whether whoever holds outer has no need of inner.
func covers(outer, inner *api.Resource) bool {
	return (inner.Shared || !outer.Shared) && compare(outer, inner, glob.Covers)
}
