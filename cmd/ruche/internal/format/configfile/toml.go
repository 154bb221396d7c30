package configfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"

	"github.com/pelletier/go-toml/v2/unstable"
)

// parseTOML reads the syntax tree, which alone has each key's line and each number as it was written.
func parseTOML(text []byte) (settings []Setting, err error) {
	var parser unstable.Parser
	for parser.Reset(text); parser.NextExpression(); {
		expression := parser.Expression()
		key := expression.Key()
		key.Next()
		s := Setting{Key: string(key.Node().Data), Line: parser.Shape(key.Node().Raw).Start.Line}
		if expression.Kind != unstable.KeyValue || !key.IsLast() || expression.Value().Kind == unstable.InlineTable {
			return nil, s.Errorf(isTable)
		}
		value := expression.Value()
		if s.IsList = value.Kind == unstable.Array; !s.IsList {
			s.Values = []string{string(value.Data)}
		}
		for items := value.Children(); items.Next(); {
			if kind := items.Node().Kind; kind == unstable.Array || kind == unstable.InlineTable {
				return nil, s.Errorf(isNested)
			}
			s.Values = append(s.Values, string(items.Node().Data))
		}
		settings = append(settings, s)
	}
	if failure, ok := errors.AsType[*unstable.ParserError](parser.Error()); ok {
		return nil, malformedTOML(text, failure)
	}
	return settings, parser.Error()
}

var assignment = regexp.MustCompile(`^\s*([\w-]+)\s*=`)

func malformedTOML(text []byte, failure *unstable.ParserError) error {
	// The highlight is a slice of the text. At the end it may be nil, on which the parser's own Range panics.
	before := text[:min(max(cap(text)-cap(failure.Highlight), 0), len(text))]
	line := lineAfter(before)
	if match := assignment.FindSubmatch(text[bytes.LastIndexByte(before, '\n')+1:]); match != nil {
		return Setting{Key: string(match[1]), Line: line}.Errorf(
			`has a malformed value (%s); put text in straight quotes, such as "30s" or 'C:\ruche'`, failure.Message)
	}
	return fmt.Errorf(`line %d: malformed TOML (%s); write each setting as key = "value"`, line, failure.Message)
}
