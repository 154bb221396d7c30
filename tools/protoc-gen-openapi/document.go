package main

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/compiler/protogen"
)

const introduction = "Ruche's unary operations, as JSON. Any node takes any request. Operations that stream need gRPC or Connect, " +
	"and are in the .proto files only.\n\n" +
	"A request may leave out any field, which then has its zero value; an unknown field is refused. The server also reads protobuf's " +
	"other spellings: a number for a 64-bit integer or an enum, null for an absent field, and a field's name in snake case.\n\n" +
	"A reply writes every field but an absent message, an unset optional field and the unused members of a oneof. " +
	"A later release may add fields and enum values. Where a message of a reply also appears in a request or a refusal, " +
	"which leave out zero values, it appears there as PartialNAME."

func document(files []*protogen.File) (object, error) {
	var (
		tags    []object
		methods []*protogen.Method
		detail  *protogen.Message
	)
	for _, file := range files {
		for _, service := range file.Services {
			tags = append(tags, withDescription(object{"name": service.GoName}, description(service.Comments.Leading)))
			for _, method := range service.Methods {
				if !method.Desc.IsStreamingClient() && !method.Desc.IsStreamingServer() {
					methods = append(methods, method)
				}
			}
		}
		for _, message := range file.Messages {
			if message.Desc.Name() == "Error" {
				detail = message
			}
		}
	}
	if detail == nil {
		return nil, errors.New("ruche.v1.Error is missing; give the plugin all files at once")
	}
	s := newSchemas(methods)
	paths := paths(s, methods)
	s.define("Refusal", "connect.Error", func() object { return refusalBody(s.message(detail, partial)) })
	return object{
		"openapi":  "3.1.0",
		"info":     object{"title": "Ruche", "version": contract, "description": introduction},
		"servers":  []object{{"url": "http://127.0.0.1:7420", "description": "The default. Away from loopback, nodes use HTTPS."}},
		"security": []object{{"token": []string{}}},
		"tags":     tags,
		"paths":    paths,
		"components": object{
			"schemas":   s.named,
			"responses": object{"Refusal": refusal()},
			"securitySchemes": object{"token": object{
				"type": "http", "scheme": "bearer", "description": "An agent's token, the operator's, or an enrolment token.",
			}},
		},
	}, s.err
}

func paths(s *schemas, methods []*protogen.Method) object {
	all := object{}
	for _, method := range methods {
		post := operation(s, method, method.GoName)
		post["requestBody"] = object{"content": asJSON(s.message(method.Input, partial))}
		all[fmt.Sprintf("/%s/%s", method.Parent.Desc.FullName(), method.Desc.Name())] = object{"post": post}
		if method.Desc.Name() == "Describe" {
			get := operation(s, method, "Discover")
			get["security"], post["security"] = []object{}, []object{}
			all["/.well-known/ruche.json"] = object{"get": get}
		}
	}
	return all
}

func operation(s *schemas, method *protogen.Method, id string) object {
	return withDescription(object{
		"operationId": id,
		"tags":        []string{method.Parent.GoName},
		"responses": object{
			"200":     object{"description": "The reply.", "content": asJSON(s.reply(method.Output))},
			"default": object{"$ref": "#/components/responses/Refusal"},
		},
	}, description(method.Comments.Leading))
}

func asJSON(schema object) object {
	return object{"application/json": object{"schema": schema}}
}

func refusal() object {
	return object{
		"description": "A refusal. Act on its reason, not on the status or the wording.",
		"headers": object{
			"Ruche-Reason": object{
				"description": "A stable name such as CONFLICT. A later release may add more.",
				"required":    true,
				"schema":      object{"type": "string", "pattern": "^[A-Z_]+$"},
			},
			"Ruche-Applied": object{
				"description": "Whether the command took effect. If unknown, send it again with the same key or call.",
				"required":    true,
				"schema":      object{"type": "string", "enum": []string{"no", "yes", "unknown"}},
			},
		},
		"content": asJSON(ref("Refusal")),
	}
}

// refusalBody is Connect's envelope for an error. Connect writes the detail itself, without zero values.
func refusalBody(detail object) object {
	return object{
		"type":        "object",
		"description": "The body of every reply whose status is not 200.",
		"required":    []string{"code", "message", "details"},
		"properties": object{
			"code":    object{"type": "string", "description": "The RPC code, such as aborted or not_found."},
			"message": object{"type": "string", "description": "REASON: what happened; what to do."},
			"details": object{"type": "array", "minItems": 1, "items": object{
				"type":     "object",
				"required": []string{"type", "value", "debug"},
				"properties": object{
					"type":  object{"type": "string", "const": contract + ".Error"},
					"value": object{"type": "string", "description": "The Error in protobuf's binary form, as base64 without padding."},
					"debug": detail,
				},
			}},
		},
	}
}
