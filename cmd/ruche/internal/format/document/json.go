package document

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// maxBrackets bounds the recursion of hujson, which has no limit of its own.
const maxBrackets = 100_000

// StrictJSON reads standard JSON, with no comments or trailing commas.
func StrictJSON(text string) (*Node, error) {
	if err := checkSource(text); err != nil {
		return nil, err
	}
	var raw json.RawMessage
	if bad, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), &raw)); ok {
		return nil, Errorf(1+strings.Count(text[:max(bad.Offset-1, 0)], "\n"), "malformed JSON: %v", bad)
	}
	return checkStrings(parseJSON(text))
}

// Parse reads YAML, or JSON that may have comments. It refuses a document that is empty or holds a token.
func Parse(text string) (*Node, error) {
	if err := checkSource(text); err != nil {
		return nil, err
	}
	start := strings.TrimSpace(text)
	isJSON := strings.HasPrefix(start, "//") || strings.HasPrefix(start, "/*") ||
		start[0] == '{' && strings.IndexAny(strings.TrimSpace(start[1:]), `"/`) == 0
	if !isJSON {
		return checkStrings(YAML{}.Parse(text))
	}
	if strings.Count(text, "[")+strings.Count(text, "{") > maxBrackets {
		return nil, Errorf(0, "it has over %d lists and objects", maxBrackets)
	}
	// hujson needs a line break after a comment on the last line.
	return checkStrings(parseJSON(text + "\n"))
}

func parseJSON(text string) (*Node, error) {
	root, err := hujson.Parse([]byte(text))
	if err != nil {
		return nil, Errorf(0, "malformed JSON: %s", strings.TrimPrefix(err.Error(), "hujson: "))
	}
	var breaks lineBreaks
	for i := range len(text) {
		if text[i] == '\n' {
			breaks = append(breaks, i)
		}
	}
	return breaks.convert(root, 0)
}

// lineBreaks holds the offset of each line feed, in order.
type lineBreaks []int

func (b lineBreaks) lineOf(v hujson.Value) int {
	before, _ := slices.BinarySearch(b, v.StartOffset)
	return before + 1
}

func (b lineBreaks) convert(v hujson.Value, depth int) (*Node, error) {
	if depth > maxDepth {
		return nil, tooDeep(b.lineOf(v))
	}
	switch value := v.Value.(type) {
	case *hujson.Object:
		n := newNode(map[string]any{}, b.lineOf(v))
		for _, m := range value.Members {
			member, err := b.convert(m.Value, depth+1)
			if err == nil {
				err = n.setMember(m.Name.Value.(hujson.Literal).String(), b.lineOf(m.Name), member)
			}
			if err != nil {
				return nil, err
			}
		}
		return n, nil
	case *hujson.Array:
		n := newNode([]any{}, b.lineOf(v))
		for _, element := range value.Elements {
			item, err := b.convert(element, depth+1)
			if err != nil {
				return nil, err
			}
			n.appendItem(item)
		}
		return n, nil
	}
	return &Node{Value: scalar(v.Value.(hujson.Literal)), Line: b.lineOf(v)}, nil
}

func scalar(literal hujson.Literal) any {
	switch literal.Kind() {
	case '"':
		return literal.String()
	case '0':
		return json.Number(literal)
	case 'n':
		return nil
	}
	return literal.Bool()
}
