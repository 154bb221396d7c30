package workload

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"

	"github.com/ruchehq/ruche/api/schemas"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/document"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/spelling"
)

const schemaURL = "urn:ruche:workload:v1"

// compiler holds the published schema, so that ruche and an editor accept the same records.
var compiler = sync.OnceValue(func() *jsonschema.Compiler {
	c := jsonschema.NewCompiler()
	schema, err := jsonschema.UnmarshalJSON(strings.NewReader(schemas.Workload()))
	if err := errors.Join(err, c.AddResource(schemaURL, schema)); err != nil {
		panic(err)
	}
	return c
})

// compiling guards the compiler's cache.
var compiling sync.Mutex

var typeNames = map[string]string{
	"object": "a set of fields", "array": "a list", "string": "text", "null": "empty", "number": "a number", "boolean": "true or false",
	"integer": "a whole number",
}

// schemaErrors turns the validator's errors into problems with line numbers.
type schemaErrors struct {
	root     *document.Node
	problems document.Problems
}

func checkSchema(root *document.Node) error {
	compiling.Lock()
	defer compiling.Unlock()
	s := &schemaErrors{root: root}
	if bad, ok := errors.AsType[*jsonschema.ValidationError](compiler().MustCompile(schemaURL).Validate(root.Value)); ok {
		s.explain(bad)
	}
	return s.problems.Err()
}

func (s *schemaErrors) explain(bad *jsonschema.ValidationError) {
	node, schema, where := s.root.At(bad.InstanceLocation...), compiler().MustCompile(bad.SchemaURL), describePath(bad.InstanceLocation)
	switch k := bad.ErrorKind.(type) {
	case *kind.AdditionalProperties:
		for _, field := range k.Properties {
			s.problems.Add(node.At(field).Line, "%s has no field %s; %s", where, refuse.Quote(field), advice(field, schema))
		}
	case *kind.Required:
		s.problems.Add(node.Line, "%s lacks %s", where, strings.Join(k.Missing, " and "))
	case *kind.Type:
		wanted := slices.DeleteFunc(k.Want, func(name string) bool { return name == "null" })
		s.problems.Add(node.Line, "%s must be %s, and is %s", where, typeNames[wanted[0]], typeNames[k.Got])
	case *kind.MaxLength:
		s.problems.Add(node.Line, "%s is over the limit of %d characters", where, k.Want)
	case *kind.PropertyNames:
		// The library gives no location in the record for this error, so the section comes from the schema's URL.
		section := strings.Split(bad.SchemaURL, "/")[2]
		s.problems.Add(s.root.At(section, k.Property).Line, "%s in %s must be %s",
			refuse.Quote(k.Property), section, compiler().MustCompile(schemaURL+"#/$defs/id").Title)
	default:
		if len(bad.Causes) == 0 {
			s.problems.Add(node.Line, "%s must be %s", where, schema.Title)
		}
		for _, cause := range bad.Causes {
			s.explain(cause)
		}
	}
}

func describePath(path []string) string {
	if len(path) == 0 {
		return "the record"
	}
	return refuse.Quote(strings.Join(path, "."))
}

func advice(field string, schema *jsonschema.Schema) string {
	known := slices.DeleteFunc(slices.Sorted(maps.Keys(schema.Properties)), func(name string) bool { return name[0] == '$' })
	if near := spelling.Nearest(field, known); near != "" {
		return spelling.DidYouMean(near)
	}
	return "its fields are " + strings.Join(known, ", ")
}
