package configfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

const nullTag = "!!null"

// parseYAML reads nodes, because decoding would turn 007 into 7 and 1e3 into 1000.
func parseYAML(text []byte) (settings []Setting, err error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for first := true; ; first = false {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return settings, nil
		} else if err != nil {
			return nil, fmt.Errorf("malformed YAML: %s", strings.TrimPrefix(err.Error(), "yaml: "))
		}
		switch top := document.Content[0]; {
		case top.Tag == nullTag:
		case !first:
			return nil, fmt.Errorf("line %d: a second YAML document starts here; remove the ---, or give it a file of its own", document.Line)
		case top.Kind != yaml.MappingNode:
			return nil, fmt.Errorf(`line %d: write each setting as "key: value", with a space after the colon`, top.Line)
		default:
			if settings, err = yamlSettings(top.Content); err != nil {
				return nil, err
			}
		}
	}
}

// yamlSettings takes keys and values by turns.
func yamlSettings(nodes []*yaml.Node) (settings []Setting, err error) {
	for ; len(nodes) > 0; nodes = nodes[2:] {
		s, value := Setting{Key: followAlias(nodes[0]).Value, Line: nodes[0].Line}, followAlias(nodes[1])
		if value.Kind == yaml.MappingNode {
			return nil, s.Errorf(isTable)
		}
		items := []*yaml.Node{value}
		if s.IsList = value.Kind == yaml.SequenceNode; s.IsList {
			items = value.Content
		}
		for _, item := range items {
			switch item = followAlias(item); {
			case item.Kind != yaml.ScalarNode:
				return nil, s.Errorf(isNested)
			case item.Tag == nullTag:
				return nil, s.Errorf(isEmpty)
			case item.Style&yaml.TaggedStyle != 0 && item.Tag != "!!str":
				return nil, s.Errorf("has a YAML tag, which has no meaning here; remove it, or put the value in quotes")
			}
			// A block, after | or >, ends with a line break that nobody means.
			s.Values = append(s.Values, strings.TrimRight(item.Value, "\n"))
		}
		settings = append(settings, s)
	}
	return settings, nil
}

func followAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
