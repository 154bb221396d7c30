package workload

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"

	"github.com/ruchehq/ruche/api/schemas"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/document"
	"github.com/ruchehq/ruche/internal/refuse"
)

const schemaURL = "urn:ruche:workload:v1"

// compiler holds the published schema, so that what validate says and what an editor says agree.
var compiler = sync.OnceValue(func() *jsonschema.Compiler {
	c := jsonschema.NewCompiler()
	schema, err := jsonschema.UnmarshalJSON(strings.NewReader(schemas.Workload()))
	if err = errors.Join(err, c.AddResource(schemaURL, schema)); err != nil {
		panic(err)
	}
	return c
})

// compiling guards the compiler's cache.
var compiling sync.Mutex

var typeWords = map[string]string{
	"object": "a set of fields", "array": "a list", "string": "text", "null": "empty", "number": "a number", "boolean": "true or false",
}

// shape words the schema's complaints for people.
type shape struct {
	top    *document.Node
	faults document.Faults
}

func checkShape(top *document.Node) error {
	compiling.Lock()
	defer compiling.Unlock()
	s := &shape{top: top}
	if bad, ok := errors.AsType[*jsonschema.ValidationError](compiler().MustCompile(schemaURL).Validate(top.Value)); ok {
		s.explain(bad)
	}
	return s.faults.Err()
}

func (s *shape) explain(bad *jsonschema.ValidationError) {
	node, schema, where := s.top.At(bad.InstanceLocation...), compiler().MustCompile(bad.SchemaURL), placeOf(bad.InstanceLocation)
	switch k := bad.ErrorKind.(type) {
	case *kind.AdditionalProperties:
		for _, field := range k.Properties {
			s.faults.Add(node.At(field).Line, "%s has no field %s; %s", where, refuse.Quote(field), advice(field, schema))
		}
	case *kind.Required:
		s.faults.Add(node.Line, "%s lacks %s", where, strings.Join(k.Missing, " and "))
	case *kind.Type:
		wanted := slices.DeleteFunc(k.Want, func(name string) bool { return name == "null" })
		s.faults.Add(node.Line, "%s must be %s, and is %s", where, typeWords[wanted[0]], typeWords[k.Got])
	case *kind.MaxLength:
		s.faults.Add(node.Line, "%s is over the limit of %d characters", where, k.Want)
	case *kind.PropertyNames:
		// The library does not say where. The schema's location does.
		section := strings.Split(bad.SchemaURL, "/")[2]
		s.faults.Add(s.top.At(section, k.Property).Line, "%s in %s must be %s",
			refuse.Quote(k.Property), section, compiler().MustCompile(schemaURL+"#/$defs/id").Title)
	default:
		if len(bad.Causes) == 0 {
			s.faults.Add(node.Line, "%s must be %s", where, schema.Title)
		}
		for _, cause := range bad.Causes {
			s.explain(cause)
		}
	}
}

func placeOf(path []string) string {
	if len(path) == 0 {
		return "the record"
	}
	return refuse.Quote(strings.Join(path, "."))
}

func advice(field string, schema *jsonschema.Schema) string {
	const longest = 64
	known := slices.DeleteFunc(slices.Sorted(maps.Keys(schema.Properties)), func(name string) bool { return name[0] == '$' })
	for _, name := range known {
		if len(field) < longest && levenshtein.ComputeDistance(strings.ToLower(field), strings.ToLower(name)) <= 2 {
			return "did you mean " + name + "?"
		}
	}
	return "its fields are " + strings.Join(known, ", ")
}
