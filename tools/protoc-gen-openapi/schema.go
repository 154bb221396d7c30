package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// form says whether a message's zero values are written.
type form bool

const (
	full    form = true
	partial form = false
)

type messageSet map[*protogen.Message]bool

// addFields adds every message that can appear inside m.
func (set messageSet) addFields(m *protogen.Message) {
	for _, field := range m.Fields {
		if field.Message != nil && !set[field.Message] {
			set[field.Message] = true
			set.addFields(field.Message)
		}
	}
}

// schemas gathers the named schemas as they are referred to.
type schemas struct {
	named object
	// sources maps each schema name to its origin, to detect name clashes.
	sources                        map[string]protoreflect.FullName
	inRequests, replies, inReplies messageSet
	err                            error
}

func newSchemas(methods []*protogen.Method) *schemas {
	s := &schemas{
		named: object{}, sources: map[string]protoreflect.FullName{},
		inRequests: messageSet{}, replies: messageSet{}, inReplies: messageSet{},
	}
	for _, method := range methods {
		s.inRequests.addFields(method.Input)
		s.inReplies.addFields(method.Output)
		s.replies[method.Output] = true
	}
	for _, method := range methods {
		s.inRequests[method.Input] = true
	}
	return s
}

func ref(name string) object {
	return object{"$ref": "#/components/schemas/" + name}
}

// define builds a named schema at its first use, and refers to it.
func (s *schemas) define(name string, source protoreflect.FullName, build func() object) object {
	if first, used := s.sources[name]; !used {
		s.sources[name] = source
		s.named[name] = build()
	} else if first != source {
		s.err = errors.Join(s.err, fmt.Errorf("%s and %s would both be the schema %s; rename one", first, source, name))
	}
	return ref(name)
}

// reply is a message as a whole reply, which always has its header.
func (s *schemas) reply(m *protogen.Message) object {
	if s.inReplies[m] {
		return object{"allOf": []object{s.message(m, full)}, "required": []string{"header"}}
	}
	return s.message(m, full)
}

func (s *schemas) message(m *protogen.Message, f form) object {
	if m.Desc.ParentFile().Package() != contract {
		return s.wellKnown(m.Desc.FullName())
	}
	name := string(m.Desc.Name())
	if f == partial && (s.replies[m] || s.inReplies[m]) {
		name = "Partial" + name
	}
	return s.define(name, m.Desc.FullName(), func() object { return s.fields(m, f) })
}

func (s *schemas) fields(m *protogen.Message, f form) object {
	properties, exclusions := object{}, object{}
	var required []string
	for _, field := range m.Fields {
		name := field.Desc.JSONName()
		properties[name] = withDescription(s.field(field, f), description(field.Comments.Leading))
		// A reply inside another, as in a Commit, has no header of its own.
		if f == full && (!field.Desc.HasPresence() || name == "header" && !s.inReplies[m]) {
			required = append(required, name)
		}
		if others := oneofSiblings(field); len(others) > 0 {
			exclusions[name] = object{"propertyNames": object{"not": object{"enum": others}}}
		}
	}
	schema := object{"type": "object", "properties": properties}
	if len(required) > 0 {
		schema["required"] = required
	}
	if len(exclusions) > 0 {
		schema["dependentSchemas"] = exclusions
	}
	// Replies stay open, so that a new field does not break a client that validates them.
	if f == partial && s.inRequests[m] {
		schema["additionalProperties"] = false
	}
	return withDescription(schema, description(m.Comments.Leading))
}

// oneofSiblings names the other members of a field's oneof.
func oneofSiblings(field *protogen.Field) (names []string) {
	if field.Oneof != nil {
		for _, other := range field.Oneof.Fields {
			names = append(names, other.Desc.JSONName())
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == field.Desc.JSONName() })
}

func (s *schemas) field(field *protogen.Field, f form) object {
	switch {
	case field.Desc.IsMap():
		return object{"type": "object", "additionalProperties": s.value(field.Message.Fields[1], f)}
	case field.Desc.IsList():
		return object{"type": "array", "items": s.value(field, f)}
	}
	return s.value(field, f)
}

func (s *schemas) value(field *protogen.Field, f form) object {
	switch field.Desc.Kind() {
	case protoreflect.MessageKind:
		return s.message(field.Message, f)
	case protoreflect.EnumKind:
		return s.define(string(field.Enum.Desc.Name()), field.Enum.Desc.FullName(), func() object { return enum(field.Enum) })
	case protoreflect.BoolKind:
		return object{"type": "boolean"}
	case protoreflect.StringKind:
		return object{"type": "string"}
	case protoreflect.BytesKind:
		return object{"type": "string", "contentEncoding": "base64"}
	case protoreflect.Uint32Kind:
		return object{"type": "integer", "format": "uint32", "minimum": 0}
	case protoreflect.Int32Kind, protoreflect.Sint32Kind:
		return object{"type": "integer", "format": "int32"}
	case protoreflect.Uint64Kind:
		return object{"type": "string", "format": "uint64", "pattern": "^[0-9]+$"}
	case protoreflect.Int64Kind, protoreflect.Sint64Kind:
		return object{"type": "string", "format": "int64", "pattern": "^-?[0-9]+$"}
	case protoreflect.DoubleKind:
		return object{"type": "number", "format": "double"}
	}
	return s.unknown(field.Desc.Kind())
}

func (s *schemas) wellKnown(name protoreflect.FullName) object {
	var schema object
	switch name {
	case "google.protobuf.Duration":
		// Not the format "duration", which means ISO 8601.
		schema = object{"type": "string", "pattern": `^-?[0-9]+(\.[0-9]{1,9})?s$`, "description": `Seconds, such as "1.5s".`}
	case "google.protobuf.Timestamp":
		schema = object{"type": "string", "format": "date-time", "description": "RFC 3339. Replies give it in UTC."}
	case "google.protobuf.Any":
		schema = object{
			"type": "object", "required": []string{"@type"}, "additionalProperties": true,
			"properties":  object{"@type": object{"type": "string"}},
			"description": "A message's fields, beside a URL that ends with its full name.",
		}
	default:
		return s.unknown(name)
	}
	return s.define(string(name.Name()), name, func() object { return schema })
}

func (s *schemas) unknown(kind any) object {
	s.err = errors.Join(s.err, fmt.Errorf("there is no schema for %v; add one to schema.go", kind))
	return object{}
}

func enum(e *protogen.Enum) object {
	var names []protoreflect.Name
	text := description(e.Comments.Leading) + "\n"
	for _, value := range e.Values {
		names = append(names, value.Desc.Name())
		if meaning := description(value.Comments.Leading); meaning != "" {
			text += fmt.Sprintf("\n- `%s`: %s", value.Desc.Name(), meaning)
		}
	}
	return withDescription(object{"type": "string", "enum": names}, strings.TrimSpace(text))
}
