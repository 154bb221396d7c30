// Package document parses YAML, JSON or TOML into plain values with their line numbers. It refuses what two parsers
// could read differently, such as a repeated key. It reads no file, and knows nothing of what a document means.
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
	MaxBytes = 1 << 20
	maxDepth = 64
)

// Node is a value as encoding/json would give it, with numbers as json.Number.
type Node struct {
	Value any
	// Line is the line of the value's key, if it has one.
	Line     int
	children map[string]*Node
}

// At follows a path of keys and list indexes, and returns the last node that exists.
func (n *Node) At(path ...string) *Node {
	for _, step := range path {
		next := n.children[step]
		if next == nil {
			break
		}
		n = next
	}
	return n
}

// VisitStrings visits every key and string, in no order.
func (n *Node) VisitStrings(visit func(text string, line int)) {
	if text, ok := n.Value.(string); ok {
		visit(text, n.Line)
	}
	for key, inner := range n.children {
		visit(key, inner.Line)
		inner.VisitStrings(visit)
	}
}

func newNode(value any, line int) *Node {
	return &Node{Value: value, Line: line, children: map[string]*Node{}}
}

func (n *Node) appendItem(item *Node) {
	list := n.Value.([]any)
	n.children[strconv.Itoa(len(list))] = item
	list = append(list, item.Value)
	n.Value = list
}

func (n *Node) setMember(key string, line int, member *Node) error {
	if first := n.children[key]; first != nil {
		return Errorf(line, "%s is already set on line %d; keep one", refuse.Quote(key), first.Line)
	}
	member.Line = line
	n.children[key], n.Value.(map[string]any)[key] = member, member.Value
	return nil
}

// Problem is one error in a document. Its line is 0 if it concerns the whole document.
type Problem struct {
	Line  int
	Cause string
}

func (p Problem) String() string {
	if p.Line == 0 {
		return p.Cause
	}
	return fmt.Sprintf("line %d: %s", p.Line, p.Cause)
}

// Problems is the error type of this package, and of the packages that validate a document.
type Problems []Problem

// Errorf returns one problem as an error.
func Errorf(line int, format string, args ...any) error {
	var problems Problems
	problems.Add(line, format, args...)
	return problems
}

// Add appends a problem, and hides any token that its cause quotes.
func (p *Problems) Add(line int, format string, args ...any) {
	*p = append(*p, Problem{line, wire.HideTokens(fmt.Sprintf(format, args...))})
}

// Err returns nil if there are none, and otherwise the problems in order of line.
func (p Problems) Err() error {
	if len(p) == 0 {
		return nil
	}
	slices.SortFunc(p, func(a, b Problem) int { return cmp.Or(a.Line-b.Line, strings.Compare(a.Cause, b.Cause)) })
	return slices.Compact(p)
}

func (p Problems) Error() string {
	return p[0].String()
}

// checkSource checks the text before it is parsed, so it also finds a token in a comment.
func checkSource(text string) error {
	switch at := wire.FindToken(text); {
	case len(text) > MaxBytes:
		return Errorf(0, "it is over the limit of %d bytes", MaxBytes)
	case strings.TrimSpace(text) == "":
		return Errorf(0, "it is empty")
	case at >= 0:
		return Errorf(1+strings.Count(text[:at], "\n"), holdsToken)
	}
	return nil
}

const holdsToken = "this looks like a Ruche token, and no record holds a credential; remove it, and rotate it if it is real"

// checkStrings takes a parser's results, and finds the tokens that escapes hid from checkSource.
func checkStrings(root *Node, err error) (*Node, error) {
	if err != nil {
		return nil, err
	}
	if root == nil {
		return nil, Errorf(0, "it is empty")
	}
	var problems Problems
	root.VisitStrings(func(text string, line int) {
		if wire.FindToken(text) >= 0 {
			problems.Add(line, holdsToken)
		}
	})
	return root, problems.Err()
}

func tooDeep(line int) error {
	return Errorf(line, "it nests more than %d deep, or an alias contains itself", maxDepth)
}
