package document

import (
	"cmp"
	"errors"
	"io"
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

// YAML reads one document, and returns nil if there is none. Each scalar is text, so that 007 and 2026-01-02 stay as written.
func YAML(text string) (*Node, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var next yaml.Node
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, nil
		case errors.Is(err, io.EOF):
			left := budget(maxExpanded)
			return left.convert(root, 0)
		case err != nil:
			return nil, Errorf(0, "malformed YAML: %s", strings.TrimPrefix(err.Error(), "yaml: "))
		case next.Content[0].Tag == nullTag:
		case root != nil:
			return nil, Errorf(next.Line, "a second YAML document starts here; give it a file of its own")
		default:
			root = next.Content[0]
		}
	}
}

// budget is how many more bytes the document may expand to.
type budget int

func (left *budget) convert(y *yaml.Node, depth int) (*Node, error) {
	*left -= budget(nodeBytes + len(y.Value))
	switch {
	case *left < 0:
		return nil, Errorf(y.Line, "with its aliases followed, it is over the limit of %d bytes", maxExpanded)
	case depth > maxDepth:
		return nil, tooDeep(y.Line)
	case y.Kind == yaml.AliasNode:
		return left.convert(y.Alias, depth+1)
	case y.Style&yaml.TaggedStyle != 0 && y.Tag != plainTags[y.Kind]:
		return nil, Errorf(y.Line, "a YAML tag has no meaning here; remove it, or put the value in quotes")
	case y.Kind == yaml.MappingNode:
		return left.convertMapping(y, depth)
	case y.Kind == yaml.SequenceNode:
		n := newNode([]any{}, y.Line)
		for _, element := range y.Content {
			item, err := left.convert(element, depth+1)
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

func (left *budget) convertMapping(y *yaml.Node, depth int) (*Node, error) {
	n := newNode(map[string]any{}, y.Line)
	for rest := y.Content; len(rest) > 0; rest = rest[2:] {
		key := cmp.Or(rest[0].Alias, rest[0])
		if key.Kind != yaml.ScalarNode || key.Tag == "!!merge" {
			return nil, Errorf(rest[0].Line, "a key must be plain text, so << merges nothing; write the fields out, or alias each value")
		}
		*left -= budget(len(key.Value))
		member, err := left.convert(rest[1], depth+1)
		if err == nil {
			err = n.setMember(key.Value, rest[0].Line, member)
		}
		if err != nil {
			return nil, err
		}
	}
	return n, nil
}
