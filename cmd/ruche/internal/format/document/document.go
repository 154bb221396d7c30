// Package document reads YAML or JSON into plain values that remember their lines. It refuses
// what two readers could take differently, and knows nothing of what a document means.
package document

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	// MaxBytes is the largest document.
	MaxBytes      = 1 << 20
	maxDepth      = 64
	byteOrderMark = "\uFEFF"
)

// Node is a value as encoding/json would give it, with numbers as json.Number.
type Node struct {
	Value any
	// Line is that of its key, if it has one.
	Line   int
	inside map[string]*Node
}

// At follows keys and list positions, as far as they exist.
func (n *Node) At(path ...string) *Node {
	for _, step := range path {
		next := n.inside[step]
		if next == nil {
			break
		}
		n = next
	}
	return n
}

// Texts visits every key and string, in no order.
func (n *Node) Texts(visit func(text string, line int)) {
	if text, ok := n.Value.(string); ok {
		visit(text, n.Line)
	}
	for key, inner := range n.inside {
		visit(key, inner.Line)
		inner.Texts(visit)
	}
}

func newNode(value any, line int) *Node {
	return &Node{Value: value, Line: line, inside: map[string]*Node{}}
}

func (n *Node) appendItem(item *Node) {
	list := n.Value.([]any)
	n.inside[strconv.Itoa(len(list))] = item
	list = append(list, item.Value)
	n.Value = list
}

func (n *Node) setMember(key string, line int, member *Node) error {
	if first := n.inside[key]; first != nil {
		return Fail(line, "%s is already set on line %d; keep one", refuse.Quote(key), first.Line)
	}
	member.Line = line
	n.inside[key], n.Value.(map[string]any)[key] = member, member.Value
	return nil
}

// Fault is one thing that is wrong. Its line is 0 if it concerns the whole.
type Fault struct {
	Line  int
	Cause string
}

func (f Fault) String() string {
	if f.Line == 0 {
		return f.Cause
	}
	return fmt.Sprintf("line %d: %s", f.Line, f.Cause)
}

// Faults is the error of this package, and of those that check a document.
type Faults []Fault

// Fail returns one fault as an error.
func Fail(line int, format string, args ...any) error {
	var faults Faults
	faults.Add(line, format, args...)
	return faults
}

// Add repeats no token that the cause may quote.
func (f *Faults) Add(line int, format string, args ...any) {
	*f = append(*f, Fault{line, wire.HideTokens(fmt.Sprintf(format, args...))})
}

// Err returns nil if there are none, and otherwise the faults in order of line.
func (f Faults) Err() error {
	if len(f) == 0 {
		return nil
	}
	slices.SortFunc(f, func(a, b Fault) int { return cmp.Or(a.Line-b.Line, strings.Compare(a.Cause, b.Cause)) })
	return slices.Compact(f)
}

func (f Faults) Error() string {
	return f[0].String()
}

// checkText also looks at comments, which no parser returns.
func checkText(text string) error {
	switch at := wire.FindToken(text); {
	case len(text) > MaxBytes:
		return Fail(0, "it is over the limit of %d bytes", MaxBytes)
	case strings.TrimSpace(text) == "":
		return Fail(0, "it is empty")
	case strings.Contains(text, "\x00"):
		return Fail(0, "it is UTF-16 or is not text; save it as UTF-8")
	case at >= 0:
		return Fail(1+strings.Count(text[:at], "\n"), holdsToken)
	}
	return nil
}

const holdsToken = "this looks like a Ruche token, and no record holds a credential; remove it, and rotate it if it is real"

// checkTexts finds the tokens that escapes hid from checkText.
func checkTexts(top *Node, err error) (*Node, error) {
	if err != nil {
		return nil, err
	}
	var faults Faults
	top.Texts(func(text string, line int) {
		if wire.FindToken(text) >= 0 {
			faults.Add(line, holdsToken)
		}
	})
	return top, faults.Err()
}

func tooDeep(line int) error {
	return Fail(line, "it nests more than %d deep, or an alias contains itself", maxDepth)
}
