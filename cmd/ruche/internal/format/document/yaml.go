package document

import (
	"cmp"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxExpanded bounds a document once its aliases are followed. A node counts as its text plus nodeBytes.
	maxExpanded = 4 * MaxBytes
	nodeBytes   = 8
	nullTag     = "!!null"
)

// plainTags are the only tags allowed, since they change nothing.
var plainTags = map[yaml.Kind]string{yaml.ScalarNode: "!!str", yaml.SequenceNode: "!!seq", yaml.MappingNode: "!!map"}

// YAML is a reader of YAML. Each scalar is text, so that 007 and 2026-01-02 stay as written.
type YAML struct {
	// IgnoreCollectionTags allows any tag on a list or a mapping.
	IgnoreCollectionTags bool
	// expanded is the size of the document so far, with its aliases followed.
	expanded int
}

// Parse reads one document, and returns nil if there is none.
func (r YAML) Parse(text string) (*Node, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var next yaml.Node
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, nil
		case errors.Is(err, io.EOF):
			return r.convert(root, 0)
		case err != nil:
			return nil, Errorf(0, "malformed YAML: %s%s", strings.TrimPrefix(err.Error(), "yaml: "), quotingAdvice(text, err))
		case next.Content[0].Tag == nullTag:
		case root != nil:
			return nil, Errorf(next.Line, "a second YAML document starts here; give it a file of its own")
		default:
			root = next.Content[0]
		}
	}
}

var (
	errorLine = regexp.MustCompile(`^yaml: line (\d+):`)
	// reservedStart matches a value that begins with a sign that YAML reserves, as a cron expression or a glob may.
	reservedStart = regexp.MustCompile(`(?:: |- |\[|, ) *([*@])`)
)

// quotingAdvice returns the end of an error's message, if a value on its line needs quotes.
func quotingAdvice(text string, err error) string {
	at := errorLine.FindStringSubmatch(err.Error())
	if at == nil {
		return ""
	}
	number, _ := strconv.Atoi(at[1])
	lines := strings.Split(text, "\n")
	if number < 1 || number > len(lines) {
		return ""
	}
	if found := reservedStart.FindStringSubmatch(lines[number-1]); found != nil {
		return "; a value that begins with " + found[1] + " needs quotes"
	}
	return ""
}

func (r *YAML) convert(y *yaml.Node, depth int) (*Node, error) {
	r.expanded += nodeBytes + len(y.Value)
	switch {
	case r.expanded > maxExpanded:
		return nil, Errorf(y.Line, "with its aliases followed, it is over the limit of %d bytes", maxExpanded)
	case depth > maxDepth:
		return nil, tooDeep(y.Line)
	case y.Kind == yaml.AliasNode:
		return r.convert(y.Alias, depth+1)
	case y.Style&yaml.TaggedStyle != 0 && y.Tag != plainTags[y.Kind] && (y.Kind == yaml.ScalarNode || !r.IgnoreCollectionTags):
		return nil, Errorf(y.Line, "a YAML tag has no meaning here; remove it, or put the value in quotes")
	case y.Kind == yaml.MappingNode:
		return r.convertMapping(y, depth)
	case y.Kind == yaml.SequenceNode:
		n := newNode([]any{}, y.Line)
		for _, element := range y.Content {
			item, err := r.convert(element, depth+1)
			if err != nil {
				return nil, err
			}
			n.appendItem(item)
		}
		return n, nil
	case y.Tag == nullTag:
		return &Node{Line: y.Line}, nil
	}
	return &Node{Value: y.Value, Line: y.Line}, nil
}

func (r *YAML) convertMapping(y *yaml.Node, depth int) (*Node, error) {
	n := newNode(map[string]any{}, y.Line)
	for rest := y.Content; len(rest) > 0; rest = rest[2:] {
		key := cmp.Or(rest[0].Alias, rest[0])
		if key.Kind != yaml.ScalarNode || key.Tag == "!!merge" {
			return nil, Errorf(rest[0].Line, "a key must be plain text, so << merges nothing; write the fields out, or alias each value")
		}
		r.expanded += len(key.Value)
		member, err := r.convert(rest[1], depth+1)
		if err == nil {
			err = n.setMember(key.Value, rest[0].Line, member)
		}
		if err != nil {
			return nil, err
		}
	}
	return n, nil
}
