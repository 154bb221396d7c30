package configfile

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/cmd/ruche/internal/format/document"
)

func read(t *testing.T, extension, text string) ([]Setting, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "ruche."+extension)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Read(path)
}

func TestValuesStayAsWritten(t *testing.T) {
	for _, value := range []string{"007", "no", "true", "1e3", "0x1F", "1.10", "1_000", "2024-01-02"} {
		for extension, separator := range map[string]string{"yaml": ": ", "toml": " = "} {
			// TOML itself demands quotes around these.
			if extension == "toml" && (value == "no" || value == "007") {
				continue
			}
			got, err := read(t, extension, "\uFEFF# A node.\r\nname"+separator+value+"\r\nlist"+separator+"["+value+", 'b']\r\n")
			want := []Setting{{"name", 2, []string{value}, false}, {"list", 3, []string{value, "b"}, true}}
			if err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%s in %s: got %v, %v", value, extension, got, err)
			}
		}
	}
}

func TestYAMLMayUseAliasesBlocksAndMarkers(t *testing.T) {
	got, err := read(t, "YML", "---\na: &x one\nb: *x\nc: >\n  two\n---\n")
	want := []Setting{{"a", 2, []string{"one"}, false}, {"b", 3, []string{"one"}, false}, {"c", 4, []string{"two"}, false}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestATagOnAListOrOnTheWholeFileIsIgnored(t *testing.T) {
	got, err := read(t, "yaml", "--- !config\na: !urls [one, two]\n")
	if want := []Setting{{"a", 2, []string{"one", "two"}, true}}; err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

// viper lower-cases keys and splits them at dots, which must not hide one from the check for unknown keys.
func TestKeysStayAsWritten(t *testing.T) {
	for _, key := range []string{"AS", "Swarm", "as.b", ""} {
		got, err := read(t, "yaml", "as: one\n'"+key+"': two")
		if err != nil || got[len(got)-1].Key != key {
			t.Errorf("%q: got %v, %v", key, got, err)
		}
	}
}

func TestProblemsNameTheirPlace(t *testing.T) {
	for _, c := range []struct{ extension, text, want string }{
		{"yaml", "a: 1\nb: 2\na: 3", `line 3: "a" is already set on line 1`},
		{"toml", "a = 1\nb = 2\na = 3", `line 3: "a" is already set on line 1`},
		{"yaml", "serve:\n  a: 1", `line 1: "serve" is a table`},
		{"toml", "a = 1\n[serve]", `line 2: "serve" is a table`},
		{"toml", "[[serve]]", `"serve" is a table`},
		{"toml", "serve.a = 1", `"serve" is a table`},
		{"toml", "serve = {a = 1}", `"serve" is a table`},
		{"yaml", "a: [[1]]", `"a" has a list or a table within`},
		{"toml", "a = [{b = 1}]", `"a" has a list or a table within`},
		{"yaml", "a:", `"a" has no value`},
		{"yaml", "a: null", `"a" has no value`},
		{"yaml", "a: [b, ~]", `"a" has no value`},
		{"toml", "a = ' '", `"a" has no value`},
		{"toml", "a = []", `"a" has no value`},
		{"yaml", "# a: 1", "no settings"},
		{"toml", "", "no settings"},
		{"yaml", "a: !env HOME", "line 1: a YAML tag"},
		{"yaml", "a: 1\n---\nb: 2", "line 2: a second YAML document"},
		{"yaml", "a = 1", `line 1: write each setting as "key: value"`},
		{"yaml", "a: 1\nb: c: d", "malformed YAML: line 2"},
		{"toml", "a = 1\nb = 30s\nc = 2", "line 2: malformed TOML at column"},
		{"toml", "a = 1\nb = no\nc = 2", "line 2: malformed TOML at column"},
		{"toml", "a = 1\nb =", "line 2: malformed TOML at column"},
		{"toml", "a = 1\nb = \"C:\\Users\"\nc = 2", "line 2: malformed TOML at column"},
		{"toml", "a = 1\nb: 2\nc = 2", "line 2: malformed TOML"},
		{"yaml", "# A node.\na:\u00A01\nb: 2", "malformed YAML: line 3"},
		{"toml", "a = 1\rb = 2", "line 1: malformed TOML at column 6"},
		{"yaml", "a\x00:\x00", "UTF-16"},
		{"toml", "a = 'caf\xe9'", "not UTF-8"},
		{"yaml", strings.Repeat("#", document.MaxBytes+1), "over the limit"},
	} {
		if _, err := read(t, c.extension, c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.40q in %s: got %v, want %s", c.text, c.extension, err, c.want)
		}
	}
}
