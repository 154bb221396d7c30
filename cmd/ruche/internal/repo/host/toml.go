package host

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/ruchehq/ruche/cmd/ruche/internal/edit"
)

const tomlHeader = "[mcp_servers." + serverName + "]\n"

var ourHeader = regexp.MustCompile(`^\s*\[\s*["']?mcp_servers["']?\s*\.\s*["']?` + serverName + `["']?\s*\]`)

// intoTOML edits lines, since no encoder keeps comments. It then reads the result back, and refuses
// if anything but the two keys has changed, as when the servers are an inline table.
func (s server) intoTOML(text string) (string, error) {
	var old struct {
		Servers map[string]struct{ Args []string } `toml:"mcp_servers"`
	}
	want := map[string]any{}
	if err := toml.Unmarshal([]byte(text), &want); err != nil {
		if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := bad.Position()
			err = fmt.Errorf("line %d: %w", line, err)
		}
		return "", fmt.Errorf("it is not TOML (%s); mend it", strings.Replace(err.Error(), "toml: ", "", 1))
	}
	// Arguments of another type are replaced.
	_ = toml.Unmarshal([]byte(text), &old)
	keys, err := toml.Marshal(struct {
		Command string   `toml:"command"`
		Args    []string `toml:"args"`
	}{s.Command, s.keeping(old.Servers[serverName].Args).Args})
	if err != nil {
		return "", err
	}
	entry := table(table(want, "mcp_servers"), serverName)
	if err := toml.Unmarshal(keys, &entry); err != nil {
		return "", err
	}
	for _, candidate := range []string{text, withKeys(text, string(keys))} {
		if got := map[string]any{}; toml.Unmarshal([]byte(candidate), &got) == nil && reflect.DeepEqual(got, want) {
			return candidate, nil
		}
	}
	return "", fmt.Errorf("its MCP servers are written in a form that Ruche cannot add to; make %s hold: %s",
		strings.TrimSpace(tomlHeader), strings.ReplaceAll(strings.TrimSpace(string(keys)), "\n", ", "))
}

func table(parent map[string]any, name string) map[string]any {
	child, ok := parent[name].(map[string]any)
	if !ok {
		child = map[string]any{}
		parent[name] = child
	}
	return child
}

func withKeys(text, keys string) string {
	lines := slices.Collect(strings.Lines(strings.TrimSuffix(text, "\n") + "\n"))
	at := slices.IndexFunc(lines, ourHeader.MatchString)
	if at < 0 {
		return edit.Append(text, tomlHeader+keys)
	}
	out, statement := strings.Join(lines[:at+1], "")+keys, ""
	for i, line := range lines[at+1:] {
		if statement == "" && strings.HasPrefix(strings.TrimSpace(line), "[") {
			return out + strings.Join(lines[at+1+i:], "")
		}
		// A value may take several lines.
		statement += line
		if parsed := map[string]any{}; toml.Unmarshal([]byte(statement), &parsed) == nil {
			if parsed["command"] == nil && parsed["args"] == nil {
				out += statement
			}
			statement = ""
		}
	}
	return out + statement
}
