package document

import (
	"errors"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// TOML reads the keys at the top level, and gives every table as an empty one. Each scalar is text, so that 1.10 stays as written.
// It walks the syntax tree, because decoding would lose that text and the keys' lines.
func TOML(text string) (*Node, error) {
	root := newNode(map[string]any{}, 1)
	var parser unstable.Parser
	parser.Reset([]byte(text))
	for parser.NextExpression() {
		expression := parser.Expression()
		key := expression.Key()
		key.Next()
		member := &Node{Value: map[string]any{}}
		if expression.Kind == unstable.KeyValue && key.IsLast() {
			member.Value = tomlValue(expression.Value())
		}
		if err := root.setMember(string(key.Node().Data), parser.Shape(key.Node().Raw).Start.Line, member); err != nil {
			return nil, err
		}
		if expression.Kind != unstable.KeyValue {
			// The keys after a table's header belong to tables.
			break
		}
	}
	if parser.Error() == nil {
		return root, nil
	}
	// Only the decoder's error has a position.
	if bad, ok := errors.AsType[*toml.DecodeError](toml.Unmarshal([]byte(text), new(any))); ok {
		line, column := bad.Position()
		return nil, Errorf(line, "malformed TOML at column %d: %s", column, strings.TrimPrefix(bad.Error(), "toml: "))
	}
	return nil, Errorf(0, "malformed TOML: %v", parser.Error())
}

func tomlValue(node *unstable.Node) any {
	switch node.Kind {
	case unstable.InlineTable:
		return map[string]any{}
	case unstable.Array:
		list := []any{}
		for items := node.Children(); items.Next(); {
			list = append(list, tomlValue(items.Node()))
		}
		return list
	}
	return string(node.Data)
}
