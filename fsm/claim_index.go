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
// Two patterns overlap only if one's literal prefix begins with the other's, and likewise their suffixes, read
// backwards. So each path is indexed twice: by prefix and then suffix, and by suffix and then prefix. A search uses
// whichever of the two is longer, since that rules out more. Paths are indexed in lower case, since some claims ignore
// case.
//
// A key is a section, two strings that each end in NUL, and a tail: the id of the claim or waiter, and the resource's
// position in its list. The keys that differ only in their tails form a bucket.
type resourceIndex struct {
	keys *table.StringSet
}

const (
	byName   = "n"
	byPrefix = "p"
	bySuffix = "s"
	// tailBytes is the size of the id and the position.
	tailBytes = 8 + 2
	// A string followed by afterText sorts after every key with that string, and before those with a longer one. No
	// path contains it.
	afterText = "\x01"
)

// partsOf returns the parts to charge for. A long resource counts as several, since its index keys are as long.
func partsOf(resources []*store.Resource) (parts int) {
	for _, r := range resources {
		parts += 2 + len(r.Resource)/128
	}
	return parts
}

// resourceSection separates shared resources from exclusive ones, since two shared ones never conflict.
func resourceSection(swarm string, shared bool, order string) string {
	if shared {
		return join(swarm, "s"+order)
	}
	return join(swarm, "x"+order)
}

// anchorsOf returns a pattern's literal prefix, and its literal suffix reversed.
func anchorsOf(pattern string) (prefix, suffix string) {
	backwards := []byte(glob.Suffix(pattern))
	slices.Reverse(backwards)
	return glob.Prefix(pattern), string(backwards)
}

func bucketOf(section, first, second string) string {
	return section + first + separator + second + separator
}

func tailOf(id uint64, position int) string {
	return string(binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint64(nil, id), uint16(position)))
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

// candidates visits the resources that could conflict with this one and whose ids are below a bound, until visit returns
// false. Among equal resources, it visits the highest id first. It may visit a resource twice.
func (x *resourceIndex) candidates(swarm string, wanted *store.Resource, below uint64, visit func(id uint64, position int) bool) {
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

// buckets visits the shared or the exclusive buckets that could overlap a resource, and reports whether it visited them all.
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

// folders handles the one kind of overlap that suffixes miss: a plain name, such as conf.d, with a pattern that uses it
// as a folder, such as conf.d/*.
func (x *resourceIndex) folders(section, pattern string, visit func(bucket string) bool) bool {
	prefix := glob.Prefix(pattern)
	if glob.IsPlain(pattern) && !x.withPrefix(section, prefix, func(base string) bool { return x.withPrefix(base, "", visit) }) {
		return false
	}
	return x.prefixesOf(section, prefix+afterText, func(base string) bool {
		folder, isFolder := strings.CutSuffix(base[len(section):], "/"+separator)
		_, suffix := anchorsOf(folder)
		return !isFolder || visit(base+suffix+separator)
	})
}

// The next three methods search the NUL-terminated strings that follow base in the keys. They pass base, the string and
// its NUL to visit, and report whether they visited them all.

// related visits the strings that begin with text, or that text begins with.
func (x *resourceIndex) related(base, text string, visit func(string) bool) bool {
	return x.prefixesOf(base, text, visit) && x.withPrefix(base, text, visit)
}

// withPrefix visits the strings that begin with text.
func (x *resourceIndex) withPrefix(base, text string, visit func(string) bool) bool {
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

// prefixesOf visits the shorter strings that text begins with.
func (x *resourceIndex) prefixesOf(base, text string, visit func(string) bool) bool {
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
