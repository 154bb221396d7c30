package document

import (
	"errors"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxExpanded bounds a document once its aliases are followed. A node counts as nodeBytes beside its text.
	maxExpanded = 4 * MaxBytes
	nodeBytes   = 8
	nullTag     = "!!null"
)

func parseYAML(text string) (*Node, error) {
	var top *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var next yaml.Node
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF) && top == nil:
			return nil, Fail(0, "it is empty")
		case errors.Is(err, io.EOF):
			room := expansion(maxExpanded)
			return room.convert(top, 0)
		case err != nil:
			return nil, Fail(0, "malformed YAML: %s%s", strings.TrimPrefix(err.Error(), "yaml: "), yamlAdvice(err, text))
		case next.Content[0].Tag == nullTag:
		case top != nil:
			return nil, Fail(next.Line, "a second YAML document starts here; give it a file of its own")
		default:
			top = next.Content[0]
		}
	}
}

func yamlAdvice(err error, text string) string {
	switch {
	case strings.HasPrefix(text, "```"):
		return "; remove the Markdown fence around it"
	case strings.Contains(text, "\n\t"):
		return "; indent with spaces, not tabs"
	case strings.Contains(text, "\u00A0"):
		return "; retype the no-break spaces as plain ones"
	case strings.Contains(err.Error(), "alphabetic or numeric"):
		return "; put quotes around a value that begins with *"
	}
	return ""
}

// expansion is the room that is left.
type expansion int

func (room *expansion) convert(y *yaml.Node, depth int) (*Node, error) {
	*room -= expansion(nodeBytes + len(y.Value))
	switch {
	case *room < 0:
		return nil, Fail(y.Line, "with its aliases followed, it is over the limit of %d bytes", maxExpanded)
	case depth > maxDepth:
		return nil, tooDeep(y.Line)
	case y.Kind == yaml.AliasNode:
		return room.convert(y.Alias, depth+1)
	case y.Style&yaml.TaggedStyle != 0 && y.Tag != "!!str":
		return nil, Fail(y.Line, "a YAML tag has no meaning here; remove it, or put the value in quotes")
	case y.Kind == yaml.MappingNode:
		return room.convertMapping(y, depth)
	case y.Kind == yaml.SequenceNode:
		n := newNode([]any{}, y.Line)
		for _, element := range y.Content {
			item, err := room.convert(element, depth+1)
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

func (room *expansion) convertMapping(y *yaml.Node, depth int) (*Node, error) {
	n := newNode(map[string]any{}, y.Line)
	for rest := y.Content; len(rest) > 0; rest = rest[2:] {
		key := rest[0]
		if key.Kind != yaml.ScalarNode || key.Tag == "!!merge" {
			return nil, Fail(key.Line, "a key must be plain text, so << merges nothing; write the fields out, or alias each value")
		}
		*room -= expansion(len(key.Value))
		member, err := room.convert(rest[1], depth+1)
		if err == nil {
			err = n.setMember(key.Value, key.Line, member)
		}
		if err != nil {
			return nil, err
		}
	}
	return n, nil
}
