// Package glob decides whether two path patterns could match the same path, or
// one covers the other, with no file on disk. The state machine uses it, so it
// is deterministic.
//
// A pattern is relative to a repository's root. Within a segment, * is any run
// of characters and ? is any one. A whole segment ** is any number of segments,
// none included. Every other character stands for itself.
package glob

import (
	"errors"
	"slices"
	"strings"
)

const (
	anySegments = "**"
	wildcards   = "*?"
)

// Normalise returns the canonical form of a pattern, or says why it would protect nothing.
//
// It cannot know which names are folders. One that ends in a slash is taken for a folder and gets /**.
// So is one with neither a wildcard nor an extension, unless the caller knows that it is a file.
func Normalise(pattern string, isFile bool) (string, error) {
	if err := checkRelative(pattern); err != nil {
		return "", err
	}
	var segments []string
	for segment := range strings.SplitSeq(pattern, "/") {
		if err := checkSegment(segment); err != nil {
			return "", err
		}
		if segment != "" && segment != "." {
			segments = append(segments, segment)
		}
	}
	if len(segments) == 0 || strings.HasSuffix(pattern, "/") || strings.HasSuffix(pattern, "/.") ||
		!isFile && LooksLikeFolder(segments[len(segments)-1]) {
		segments = append(segments, anySegments)
	}
	segments = slices.CompactFunc(segments, func(a, b string) bool { return a == anySegments && b == anySegments })
	// Dropping ./ or adding /** can uncover what was refused above, as in ./~/x.
	normal := strings.Join(segments, "/")
	if err := checkRelative(normal); err != nil {
		return "", err
	}
	return normal, nil
}

func checkRelative(pattern string) error {
	drive := len(pattern) > 2 && pattern[1:3] == ":/"
	switch {
	case pattern == "":
		return errors.New("it is empty; use ** for every path")
	case strings.Contains(pattern, `\`):
		return errors.New("it has a backslash; separate folders with /")
	case strings.HasPrefix(pattern, "/") || strings.HasPrefix(pattern, "~/") || drive:
		return errors.New("it is absolute; give it relative to the repository's root")
	case strings.ContainsFunc(pattern, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return errors.New("it has a control character; leave that out")
	case strings.HasPrefix(pattern, " ") || strings.HasSuffix(pattern, " "):
		return errors.New("it begins or ends with a space; leave that out")
	}
	return nil
}

func checkSegment(segment string) error {
	_, braced, _ := strings.Cut(segment, "{")
	switch {
	case segment == "..":
		return errors.New("it has ..; give it relative to the repository's root")
	case segment != anySegments && strings.Contains(segment, anySegments):
		return errors.New("** must be a whole segment; write, for example, **/*.go")
	case strings.Contains(braced, ",") && strings.Contains(braced, "}"),
		strings.Contains(segment, "[") && strings.ContainsAny(segment, wildcards):
		return errors.New("only *, ? and ** are wildcards; list each choice as a resource of its own")
	}
	return nil
}

// Prefix returns what every matching path begins with, once a slash is put after it. If two
// patterns overlap, one's prefix begins with the other's.
func Prefix(pattern string) string {
	if i := strings.IndexAny(pattern, wildcards); i >= 0 {
		return pattern[:i]
	}
	return pattern + "/"
}

// Suffix returns what every matching path ends with, once a slash is put before it. If two patterns
// overlap, one's suffix ends with the other's, unless one is a plain name that the other uses as a folder.
func Suffix(pattern string) string {
	if i := strings.LastIndexAny(pattern, wildcards); i >= 0 {
		return pattern[i+1:]
	}
	return "/" + pattern
}

// IsPlain reports whether a pattern has no wildcard.
func IsPlain(pattern string) bool {
	return !strings.ContainsAny(pattern, wildcards)
}
