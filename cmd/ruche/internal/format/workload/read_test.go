package workload

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ruchehq/ruche/internal/textfile"
)

const (
	head   = "schema: ruche.workload.v1\nswarm: shop\n"
	sample = head + `groups:
  all:
    authority: [send=agent:ann]
agents:
  ann:
    groups: [all]
    owns: [src]
    continuity: {keys: [mine/*], maxAge: 2d}
  007:
evidence:
  - {digest: "sha256:00000000000000000000000000000000000000000000000000000000000000ab", reviewer: no, date: 2026-01-31}
continuity: {keys: [plan], maxAge: 1h}
`
)

var token = "ruche_" + strings.Repeat("a", 26)

func parsed(t *testing.T, text string) *Record {
	t.Helper()
	text, err := textfile.Decode(text)
	if err != nil {
		t.Fatal(err)
	}
	r, err := Parse(text)
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return r
}

func TestItReadsWhatIsWritten(t *testing.T) {
	r := parsed(t, sample)
	if _, listed := r.Agents["007"]; !listed || r.Evidence[0].Reviewer != "no" || r.Evidence[0].Date != "2026-01-31" {
		t.Errorf("a scalar did not stay as written: %+v", r)
	}
	if got := fmt.Sprint(r.grantsOf(r.Agents["ann"])); got != "[send=agent:ann claim=path:src/**]" {
		t.Errorf("ann's authority is %s", got)
	}
	if keys, age := r.ContinuityOf("ann"); fmt.Sprint(keys) != "[plan mine/*]" || age != 48*time.Hour {
		t.Errorf("ann's continuity is %v, %v", keys, age)
	}
}

func TestSpellingsOfOneRecordHaveOneDigest(t *testing.T) {
	r := parsed(t, sample)
	asJSON, _ := json.MarshalIndent(r, "", "\t")
	asYAML, _ := r.YAML()
	for name, text := range map[string]string{
		"a BOM and CRLF":     "\uFEFF" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"comments":           "# Ours\n---\n" + strings.ReplaceAll(sample, "\n", " # note\n") + "...\n",
		"letter case":        strings.NewReplacer("ann", "Ann", "[all]", "[ALL]", "shop", "Shop", "0ab", "0AB").Replace(sample),
		"an alias":           strings.NewReplacer("  all:", "  &g all:", "[all]", "[*g]").Replace(sample),
		"a repeated grant":   strings.Replace(sample, "[src]", "[./src/, src/**]", 1),
		"an empty field":     sample + "description:\n",
		"JSON":               string(asJSON),
		"JSON from Windows":  "\uFEFF" + strings.ReplaceAll(string(asJSON), "\n", "\r\n"),
		"JSON with comments": "// Ours\n" + string(asJSON) + " // The end",
		"its own YAML":       asYAML,
	} {
		if got := parsed(t, text); got.Digest() != r.Digest() || got.Swarm != "shop" {
			t.Errorf("with %s, it is %+v", name, got)
		}
	}
	if parsed(t, strings.Replace(sample, "[src]", "[Src]", 1)).Digest() == r.Digest() {
		t.Error("a path lost its letter case")
	}
}

func numbered(count int) (text string) {
	for i := range count {
		text += fmt.Sprint("n", i, ",")
	}
	return text
}

func aliasBomb() string {
	text := head + "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 12 {
		text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	return text
}

func TestProblemsNameTheirLineAndCause(t *testing.T) {
	for _, test := range [][2]string{
		{"", "it is empty"},
		{"# Later\n", "it is empty"},
		{"```yaml\n" + head + "```\n", "malformed YAML: found character that cannot start any token"},
		{"- a\n", "line 1: the record must be a set of fields"},
		{"swarm: shop\n", "line 1: the record lacks schema"},
		{"swarm: shop\nschema: ruche.workload.v2\n", `line 2: "schema" must be ruche.workload.v1`},
		{head + "swarm: other\n", `line 3: "swarm" is already set on line 2`},
		{"{\"swarm\": \"a\",\n\"swarm\": \"b\"}", `line 2: "swarm" is already set on line 1`},
		{head + "agents:\n  ann:\n  ANN:\n", `line 5: "ANN" is already on line 4`},
		{head + "agents:\n  ann:\n    authorty: []\n", `line 5: "agents.ann" has no field "authorty"; did you mean authority?`},
		{head + "leases: []\n", `line 3: the record has no field "leases"`},
		{head + "agents:\n  ann:\n  a b:\n", `line 5: "a b" in agents must be a name`},
		{head + "groups:\n  a/b:\n", `line 4: "a/b" in groups must be a name`},
		{head + "agents: [ann]\n", `line 3: "agents" must be a set of fields, and is a list`},
		{head + "agents:\n  ann:\n    groups: [team]\n", `line 5: there is no group "team"`},
		{head + "agents:\n  ann:\n    authority:\n      - read\n      - fly\n", `line 7: `},
		{head + "agents:\n  ann:\n    owns: [../x]\n", `line 5: `},
		{head + "agents:\n  ann:\n    owns: [src]\n  bob:\n    owns: ['**/*.go']\n", "both own"},
		{head + "agents:\n  ann:\n    authority: [read]\n    owns: [" + numbered(maxList) + "]\n", "line 4: ann has 257 grants"},
		{head + "agents:\n\tann:\n", "malformed YAML: line 4"},
		{head + "continuity:\n  keys: ['a*b']\n", "line 4: \"a*b\" is neither a key nor a prefix"},
		{head + "continuity:\n  maxAge: soon\n", "line 4: maxAge must be a duration"},
		{strings.Replace(sample, "01-31", "02-31", 1), "line 13: there is no day 2026-02-31"},
		{head + "routing:\n  endpoints: ['https://a:hunter2@host']\n", "line 4: this endpoint has a user"},
		{head + "description: " + token + "\n", "line 3: this looks like a Ruche token"},
		{head + "# was " + token + "\n", "line 3: this looks like a Ruche token"},
		{head + `description: "\x72` + token[1:] + `"`, "line 3: this looks like a Ruche token"},
		{head + "---\n" + head, "line 3: a second YAML document"},
		{head + "description: " + strings.Repeat("x", 1<<20), "over the limit of 1048576 bytes"},
		{aliasBomb(), "with its aliases followed, it is over the limit"},
		{head + "agents: &a {ann: *a}\n", "an alias contains itself"},
		{`{"a":` + strings.Repeat("[", 200_000), "over 100000 lists"},
	} {
		_, err := Parse(test[0])
		said := fmt.Sprint(err)
		if !strings.Contains(said, test[1]) || strings.Contains(said, token[1:]) || strings.Contains(said, "hunter2") {
			t.Errorf("%.100q gave %v, want %q", test[0], err, test[1])
		}
	}
}

func TestEachKindStartsValid(t *testing.T) {
	for _, kind := range Kinds {
		for _, agents := range [][]string{kind.Agents, {"Solo", "solo"}} {
			r := kind.Start("Shop", agents, kind.Queue)
			if text, _ := r.YAML(); parsed(t, text).Digest() != r.Digest() {
				t.Errorf("%s changed when it was read:\n%s", kind.Name, text)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add(`{"schema": "ruche.workload.v1", "swarm": "a", "agents": {"b": {"owns": ["c"]}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		r, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := r.YAML(); err != nil || parsed(t, again).Digest() != r.Digest() {
			t.Errorf("%q did not round-trip (%v): %q", text, err, again)
		}
	})
}
