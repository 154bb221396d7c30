package bridge

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/internal/refuse"
)

// argList is a tool's arguments, from the tags of a struct: arg:"NAME[,required]", doc, and enum.
// The SDK's own schemas make every list and pointer a union with null, which some hosts refuse.
type argList []argument

type argument struct {
	name, doc string
	required  bool
	enum      []string
	kind      reflect.Type
}

func argsOf[Args any]() (f argList) {
	for field := range reflect.TypeFor[Args]().Fields() {
		name, required := strings.CutSuffix(field.Tag.Get("arg"), ",required")
		f = append(f, argument{name, field.Tag.Get("doc"), required, strings.Fields(field.Tag.Get("enum")), field.Type})
	}
	return f
}

type schema struct {
	Type        string   `json:"type"`
	Description string   `json:"description,omitempty"`
	Enum        []string `json:"enum,omitempty"`
	Items       *schema  `json:"items,omitempty"`
}

func (f argList) schema() any {
	properties, required := map[string]*schema{}, []string{}
	for _, a := range f {
		s := schemaOf(a.kind)
		s.Description, s.Enum, properties[a.name] = a.doc, a.enum, s
		if a.required {
			required = append(required, a.name)
		}
	}
	return map[string]any{"type": "object", "properties": properties, "required": required, "additionalProperties": false}
}

func schemaOf(kind reflect.Type) *schema {
	switch kind.Kind() {
	case reflect.Pointer:
		return schemaOf(kind.Elem())
	case reflect.Slice:
		return &schema{Type: "array", Items: schemaOf(kind.Elem())}
	case reflect.Uint64:
		return &schema{Type: "integer"}
	case reflect.Bool:
		return &schema{Type: "boolean"}
	}
	return &schema{Type: "string"}
}

// decode refuses an unknown argument, since a misspelt one would change the meaning in silence.
func (f argList) decode(tool string, raw json.RawMessage, into any) error {
	var given map[string]json.RawMessage
	if len(raw) > 0 && json.Unmarshal(raw, &given) != nil {
		return refuse.Invalid("the arguments of %s must be an object", tool)
	}
	var names []string
	for _, a := range f {
		names = append(names, a.name)
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(names, name) {
			return refuse.Invalid("%s has no argument %s; it takes %s", tool, refuse.Quote(name), cmp.Or(strings.Join(names, ", "), "none"))
		}
	}
	for i, a := range f {
		if err := a.decode(given[a.name], reflect.ValueOf(into).Elem().Field(i)); err != nil {
			return err
		}
	}
	return nil
}

func (a argument) decode(raw json.RawMessage, field reflect.Value) error {
	if len(raw) > 0 && !decodeLenient(field, raw) {
		want := schemaOf(a.kind)
		if want.Items != nil {
			want.Type += " of " + want.Items.Type + "s"
		}
		return refuse.Invalid("%s cannot be %s; its type is %s", a.name, clip(string(raw), previewBytes), want.Type)
	}
	empty := field.IsZero() || field.Kind() == reflect.Slice && field.Len() == 0
	switch {
	case len(a.enum) > 0 && (a.required || !empty) && !slices.Contains(a.enum, field.String()):
		return refuse.Invalid("%s must be one of: %s", a.name, strings.Join(a.enum, ", "))
	case empty && a.required:
		return refuse.Invalid("%s is missing. %s", a.name, a.doc)
	}
	return nil
}

// decodeLenient also takes what models often send and can mean only one thing: a number,
// a truth value or a list inside a string, and one item in place of a list.
func decodeLenient(field reflect.Value, raw json.RawMessage) bool {
	var inner string
	if json.Unmarshal(raw, field.Addr().Interface()) == nil {
		return true
	}
	field.SetZero()
	if json.Unmarshal(raw, &inner) == nil && (inner == "" || json.Unmarshal([]byte(inner), field.Addr().Interface()) == nil) {
		return true
	}
	if field.Kind() != reflect.Slice {
		return false
	}
	items := []json.RawMessage{raw}
	if bytes.HasPrefix(raw, []byte("[")) && json.Unmarshal(raw, &items) != nil {
		return false
	}
	field.Set(reflect.MakeSlice(field.Type(), len(items), len(items)))
	for i, item := range items {
		if !decodeLenient(field.Index(i), item) {
			return false
		}
	}
	return true
}
