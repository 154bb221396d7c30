package fsm

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/glob"
	"github.com/ruchehq/ruche/internal/store"
)

// resourceIndex finds the resources that could overlap another, without looking at the rest.
//
// Two patterns overlap only if one's literal prefix begins with the other's, and likewise their
// suffixes, read backwards. So each path is filed twice: by prefix and then suffix, and the other way
// round. A search starts from the longer of the two, which rules out more. Paths are filed in lower
// case, since some claims ignore case.
//
// A key is a section, two texts that each end in NUL, the owner's id, and the resource's place in its list.
type resourceIndex struct {
	keys *table.StringSet
}

const (
	byName   = "n"
	byPrefix = "p"
	bySuffix = "s"
	// tailBytes is the id and the place.
	tailBytes = 8 + 2
	// afterText sorts after every key with a text, and before those with a longer one. No path holds it.
	afterText = "\x01"
)

// partsOf counts a long resource as several, since its keys are as long.
func partsOf(resources []*store.Resource) (parts int) {
	for _, r := range resources {
		parts += 2 + len(r.Resource)/128
	}
	return parts
}

// section keeps shared resources apart, since they never stop each other.
func resourceSection(swarm string, shared bool, order string) string {
	if shared {
		return join(swarm, "s"+order)
	}
	return join(swarm, "x"+order)
}

// anchorsOf returns a pattern's prefix, and its suffix backwards.
func anchorsOf(pattern string) (prefix, suffix string) {
	backwards := []byte(glob.Suffix(pattern))
	slices.Reverse(backwards)
	return glob.Prefix(pattern), string(backwards)
}

func bucketOf(section, first, second string) string {
	return section + first + separator + second + separator
}

func tailOf(id uint64, place int) string {
	return string(binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint64(nil, id), uint16(place)))
}

func eachResourceKey(swarm string, id uint64, resources []*store.Resource, do func(string)) {
	for i, r := range resources {
		pattern, isPath := strings.CutPrefix(r.Resource, typePath)
		if !isPath {
			do(bucketOf(resourceSection(swarm, r.Shared, byName), r.Resource, "") + tailOf(id, i))
			continue
		}
		prefix, suffix := anchorsOf(glob.Fold(pattern))
		do(bucketOf(resourceSection(swarm, r.Shared, byPrefix), prefix, suffix) + tailOf(id, i))
		do(bucketOf(resourceSection(swarm, r.Shared, bySuffix), suffix, prefix) + tailOf(id, i))
	}
}

func (x *resourceIndex) add(swarm string, id uint64, resources []*store.Resource) {
	eachResourceKey(swarm, id, resources, x.keys.Insert)
}

func (x *resourceIndex) remove(swarm string, id uint64, resources []*store.Resource) {
	eachResourceKey(swarm, id, resources, x.keys.Delete)
}

// rivals visits the resources that could exclude this one and whose owners' ids are below a bound, until
// visit returns false. Among equal resources, it visits the highest id first. It may visit one twice.
func (x *resourceIndex) rivals(swarm string, wanted *store.Resource, below uint64, visit func(id uint64, place int) bool) {
	browse := func(bucket string) (more bool) {
		more = true
		x.keys.Descend(bucket+tailOf(below-1, math.MaxUint16), func(key string) bool {
			tail, inBucket := strings.CutPrefix(key, bucket)
			if inBucket {
				more = visit(binary.BigEndian.Uint64([]byte(tail)), int(binary.BigEndian.Uint16([]byte(tail[8:tailBytes]))))
			}
			return inBucket && more
		})
		return more
	}
	if x.buckets(swarm, wanted.Resource, false, browse) && !wanted.Shared {
		x.buckets(swarm, wanted.Resource, true, browse)
	}
}

// buckets visits those of one mode that could overlap a resource, and reports whether it saw them all.
func (x *resourceIndex) buckets(swarm, resource string, shared bool, visit func(bucket string) bool) bool {
	pattern, isPath := strings.CutPrefix(resource, typePath)
	if !isPath {
		return visit(bucketOf(resourceSection(swarm, shared, byName), resource, ""))
	}
	pattern = glob.Fold(pattern)
	prefix, suffix := anchorsOf(pattern)
	section, first, second := resourceSection(swarm, shared, byPrefix), prefix, suffix
	if len(suffix) > len(prefix) {
		section, first, second = resourceSection(swarm, shared, bySuffix), suffix, prefix
	}
	return x.related(section, first, func(base string) bool { return x.related(base, second, visit) }) &&
		x.folders(resourceSection(swarm, shared, byPrefix), pattern, visit)
}

// folders covers the one overlap that ignores suffixes: that of a plain name with a pattern that spells it out as a folder.
func (x *resourceIndex) folders(section, pattern string, visit func(bucket string) bool) bool {
	prefix := glob.Prefix(pattern)
	if glob.IsPlain(pattern) && !x.extending(section, prefix, func(base string) bool { return x.extending(base, "", visit) }) {
		return false
	}
	return x.beginning(section, prefix+afterText, func(base string) bool {
		folder, isFolder := strings.CutSuffix(base[len(section):], "/"+separator)
		_, suffix := anchorsOf(folder)
		return !isFolder || visit(base+suffix+separator)
	})
}

// The next three look at the texts that follow base in some key. They pass base, that text and its NUL to
// visit, and report whether they saw them all.

// related visits the texts that begin with this one, or that it begins with.
func (x *resourceIndex) related(base, text string, visit func(string) bool) bool {
	return x.beginning(base, text, visit) && x.extending(base, text, visit)
}

// extending visits the texts that begin with this one.
func (x *resourceIndex) extending(base, text string, visit func(string) bool) bool {
	for from := base + text; ; {
		key := x.keys.AtOrAfter(from)
		if !strings.HasPrefix(key, base+text) {
			return true
		}
		found, _, _ := strings.Cut(key[len(base):], separator)
		if !visit(base + found + separator) {
			return false
		}
		from = base + found + afterText
	}
}

// beginning visits the shorter texts that this one begins with.
func (x *resourceIndex) beginning(base, text string, visit func(string) bool) bool {
	for from := base + text; ; {
		rest, inBase := strings.CutPrefix(x.keys.AtOrBefore(from), base)
		if !inBase {
			return true
		}
		found, _, _ := strings.Cut(rest, separator)
		common := 0
		for common < min(len(found), len(text)) && found[common] == text[common] {
			common++
		}
		if common < len(found) {
			from = base + text[:common] + afterText
			continue
		}
		if !visit(base + found + separator) {
			return false
		}
		from = base + found
	}
}
