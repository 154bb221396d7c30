// Command protoc-gen-openapi writes api/openapi.json, which describes the JSON
// that package transport speaks. General generators describe protojson's
// defaults, and Ruche's codec departs from those.
//
// It imports nothing of Ruche's, so that it runs while the generated code is broken.
package main

import (
	"encoding/json"
	"regexp"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/types/pluginpb"
)

const contract = "ruche.v1"

// object is a JSON object. Its keys are written in order, so the output is stable.
type object = map[string]any

func main() {
	protogen.Options{}.Run(func(plugin *protogen.Plugin) error {
		plugin.SupportedFeatures = uint64(pluginpb.CodeGeneratorResponse_FEATURE_PROTO3_OPTIONAL)
		var files []*protogen.File
		for _, file := range plugin.Files {
			if file.Desc.Package() == contract {
				files = append(files, file)
			}
		}
		spec, err := document(files)
		if err != nil {
			return err
		}
		out := json.NewEncoder(plugin.NewGeneratedFile("openapi.json", ""))
		out.SetEscapeHTML(false)
		out.SetIndent("", "  ")
		return out.Encode(spec)
	})
}

var (
	protoName  = regexp.MustCompile(`\b[a-z]+(_[a-z]+)+\b`)
	underscore = regexp.MustCompile(`_[a-z]`)
)

// description returns a comment on one line, with the fields that it names spelt as in JSON.
func description(comment protogen.Comments) string {
	return protoName.ReplaceAllStringFunc(strings.Join(strings.Fields(string(comment)), " "), func(name string) string {
		return underscore.ReplaceAllStringFunc(name, func(s string) string { return strings.ToUpper(s[1:]) })
	})
}

func withDescription(o object, text string) object {
	if text != "" {
		o["description"] = text
	}
	return o
}
