package host

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

var firstIndent = regexp.MustCompile(`(?m)^([ \t]+)"`)

// document is JSON that keeps its order, spacing and comments when it is changed.
type document struct {
	root   hujson.Value
	indent string
}

func parseDocument(text string) (*document, error) {
	if strings.TrimSpace(text) == "" {
		text = "{}\n"
	}
	root, err := hujson.Parse([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("it is not JSON (%s); mend it", strings.TrimPrefix(err.Error(), "hujson: "))
	}
	if root.Value.Kind() != '{' {
		return nil, errors.New("it does not hold a JSON object; mend it")
	}
	doc := &document{root: root, indent: "  "}
	if found := firstIndent.FindStringSubmatch(text); found != nil {
		doc.indent = found[1]
	}
	return doc, nil
}

// member finds the last of that name, as the hosts do.
func member(v *hujson.Value, name string) *hujson.Value {
	if object, ok := v.Value.(*hujson.Object); ok {
		for i, m := range slices.Backward(object.Members) {
			if m.Name.Value.(hujson.Literal).String() == name {
				return &object.Members[i].Value
			}
		}
	}
	return nil
}

func (d *document) find(path ...string) *hujson.Value {
	v := &d.root
	for _, name := range path {
		v = member(v, name)
		if v == nil || v.Value.Kind() == 'n' {
			return nil
		}
	}
	return v
}

// get decodes the value at a path. It ignores a value that is missing or of another type.
func (d *document) get(into any, path ...string) {
	if v := d.find(path...); v != nil {
		_ = json.Unmarshal(compact(*v), into)
	}
}

func compact(v hujson.Value) []byte {
	v = v.Clone()
	v.Minimize()
	return v.Pack()
}

// set puts a value at a path, and makes the objects on the way.
func (d *document) set(value any, path ...string) error {
	parents, name := path[:len(path)-1], path[len(path)-1]
	parent := d.find(parents...)
	if parent == nil {
		return d.set(map[string]any{name: value}, parents...)
	}
	object, ok := parent.Value.(*hujson.Object)
	if !ok {
		return fmt.Errorf("%s is not an object; mend it", strings.Join(parents, "."))
	}
	next, err := d.encode(value, len(path))
	if err != nil {
		return err
	}
	if old := member(parent, name); old == nil {
		key := hujson.Value{BeforeExtra: d.makeRoom(&object.AfterExtra, len(path)), Value: hujson.String(name)}
		next.BeforeExtra = hujson.Extra(" ")
		object.Members = append(object.Members, hujson.ObjectMember{Name: key, Value: next})
	} else if !bytes.Equal(compact(*old), compact(next)) {
		old.Value = next.Value
	}
	return nil
}

// add appends to the list at a path.
func (d *document) add(item any, path ...string) error {
	list := d.find(path...)
	if list == nil {
		return d.set([]any{item}, path...)
	}
	array, ok := list.Value.(*hujson.Array)
	if !ok {
		return fmt.Errorf("%s is not a list; mend it", strings.Join(path, "."))
	}
	next, err := d.encode(item, len(path)+1)
	next.BeforeExtra = d.makeRoom(&array.AfterExtra, len(path)+1)
	array.Elements = append(array.Elements, next)
	return err
}

// makeRoom returns what goes before a new last item. A comment after the old last item stays with that.
func (d *document) makeRoom(closing *hujson.Extra, depth int) hujson.Extra {
	comments := strings.TrimRight(string(*closing), " \t\r\n")
	*closing = hujson.Extra("\n" + strings.Repeat(d.indent, depth-1))
	return hujson.Extra(comments + "\n" + strings.Repeat(d.indent, depth))
}

func (d *document) encode(value any, depth int) (hujson.Value, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent(strings.Repeat(d.indent, depth), d.indent)
	err := encoder.Encode(value)
	v, failure := hujson.Parse(bytes.TrimSpace(text.Bytes()))
	return v, cmp.Or(err, failure)
}
