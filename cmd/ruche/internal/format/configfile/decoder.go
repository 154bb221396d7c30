package configfile

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/viper"

	"github.com/ruchehq/ruche/cmd/ruche/internal/format/document"
	"github.com/ruchehq/ruche/internal/textfile"
)

// decoders replaces viper's own, which would turn the name 007 into 7 and the swarm 1.10 into 1.1.
var decoders = registry{"yaml": yamlDecoder, "yml": yamlDecoder, "toml": {parse: document.TOML}}

// A YAML block, after | or >, ends with a line break that is not part of the value.
var yamlDecoder = &decoder{parse: document.YAML{IgnoreCollectionTags: true}.Parse, trim: "\n"}

type registry map[string]*decoder

func (r registry) Decoder(format string) (viper.Decoder, error) {
	return r[format], nil
}

// decoder gives viper a [Setting] for each key.
type decoder struct {
	parse func(text string) (*document.Node, error)
	trim  string
}

func (d *decoder) Decode(data []byte, settings map[string]any) error {
	text, err := textfile.Decode(string(data))
	if err != nil {
		return err
	}
	root, err := d.parse(text)
	if err != nil || root == nil {
		return err
	}
	values, ok := root.Value.(map[string]any)
	if !ok {
		return document.Errorf(root.Line, `write each setting as "key: value", with a space after the colon`)
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		settings[key], err = d.setting(key, root.At(key))
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) setting(key string, node *document.Node) (Setting, error) {
	const noValue = "has no value; give one, or remove the key"
	items, isList := node.Value.([]any)
	if !isList {
		items = []any{node.Value}
	}
	s := Setting{Key: key, Line: node.Line, IsList: isList}
	for _, item := range items {
		switch value, isText := item.(string); {
		case item != nil && !isText && isList:
			return s, s.Errorf("has a list or a table within its list; give plain values")
		case item != nil && !isText:
			return s, s.Errorf("is a table, but the file is flat; write each setting at the top level, under its flag's name")
		case strings.TrimSpace(value) == "":
			// A template whose variable was misspelt must not fall back on a default, such as acting as the operator.
			return s, s.Errorf(noValue)
		default:
			s.Values = append(s.Values, strings.TrimRight(value, d.trim))
		}
	}
	if len(s.Values) == 0 {
		return s, s.Errorf(noValue)
	}
	return s, nil
}
