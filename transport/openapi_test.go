package transport_test

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/wire"
	"github.com/ruchehq/ruche/tests/testcluster"
)

const jsonSchema = "/content/application~1json/schema"

// description is api/openapi.json, and a node to hold against it.
type description struct {
	paths    map[string]any
	compiler *jsonschema.Compiler
	node     caller
}

func parseJSON(t *testing.T, text string) any {
	t.Helper()
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	check(t, err)
	return value
}

func at(value any, names ...string) map[string]any {
	object, _ := value.(map[string]any)
	for _, name := range names {
		object, _ = object[name].(map[string]any)
	}
	return object
}

func readDescription(t *testing.T, node caller) description {
	text, err := os.ReadFile("../api/openapi.json")
	check(t, err)
	root := parseJSON(t, string(text))
	// Replies are open to later fields, but today's must all be described.
	for _, schema := range at(root, "components", "schemas") {
		if object := at(schema); object["required"] != nil && object["additionalProperties"] == nil {
			object["additionalProperties"] = false
		}
	}
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	check(t, compiler.AddResource("urn:openapi", root))
	return description{at(root, "paths"), compiler, node}
}

func (d description) validate(t *testing.T, pointer string, value any) error {
	t.Helper()
	schema, err := d.compiler.Compile("urn:openapi#" + pointer)
	check(t, err)
	return schema.Validate(value)
}

func operationAt(path, method string) string {
	return "/paths/" + strings.ReplaceAll(path, "/", "~1") + "/" + strings.ToLower(method)
}

func (d description) validateRequest(t *testing.T, path, body string) error {
	return d.validate(t, operationAt(path, http.MethodPost)+"/requestBody"+jsonSchema, parseJSON(t, body))
}

// call fails the test unless the answer, be it a reply or a refusal, is as described.
func (d description) call(t *testing.T, token, method, path, body string) answer {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, d.node.url+path, strings.NewReader(body))
	check(t, err)
	req.Header.Set("Authorization", "Bearer "+token)
	a := send(t, d.node.http1, req)
	response := operationAt(path, method) + "/responses/200"
	if a.status != http.StatusOK {
		response = "/components/responses/Refusal"
		for _, name := range []string{"Ruche-Reason", "Ruche-Applied"} {
			check(t, d.validate(t, response+"/headers/"+name+"/schema", a.header.Get(name)))
		}
	}
	if err := d.validate(t, response+jsonSchema, parseJSON(t, a.body)); err != nil {
		t.Errorf("%s answered %.500s\n%v", path, a.body, err)
	}
	return a
}

func TestOpenAPIDescribesTheServer(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 1})
	alice := cluster.AddAgent("alice")
	d := readDescription(t, newCaller(t, cluster, cluster.Nodes[0], ""))

	t.Run("a story", func(t *testing.T) { testDescribedStory(t, d, alice) })

	t.Run("requests that both refuse", func(t *testing.T) {
		for _, test := range [][2]string{
			{"Put", `{"key": "k", "parent": "0", "vaule": "v"}`},
			{"Put", `{"key": "k", "parent": "0", "meta": {"lease": "1"}}`},
			{"Put", `{"key": "k", "parent": "-1"}`},
			{"Fetch", `{"wait": "1m"}`},
			{"Send", `{"to": ["alice"], "expireTime": "tomorrow"}`},
			{"Mark", `{"state": "READ"}`},
			{"Claim", `{"resources": [{"resource": "name:n", "share": true}]}`},
			{"Commit", `{"steps": [{"put": {"key": "k", "parent": "0"}, "delete": {"key": "k", "parent": "0"}}]}`},
		} {
			path, body := service+test[0], test[1]
			d.call(t, alice, http.MethodPost, path, body).wantRefusal(t, api.ReasonInvalid)
			if d.validateRequest(t, path, body) == nil {
				t.Errorf("the description allows %s %s", test[0], body)
			}
		}
	})

	// After the story, the lists are not empty.
	t.Run("every operation", func(t *testing.T) {
		d.call(t, "", http.MethodGet, wire.DiscoveryPath, "").want(t, "contract", api.Contract)
		served := []string{wire.DiscoveryPath}
		for _, method := range wire.Methods() {
			if method.IsStreamingServer() {
				continue
			}
			path := wire.Path(method)
			served = append(served, path)
			d.call(t, alice, http.MethodPost, path, "{}")
			d.call(t, cluster.OperatorToken, http.MethodPost, path, "{}")
			_, open := at(d.paths, path, "post")["security"]
			if a := d.call(t, "", http.MethodPost, path, "{}"); open != (a.status == http.StatusOK) {
				t.Errorf("without a token, %s answered %d", path, a.status)
			}
		}
		slices.Sort(served)
		if described := slices.Sorted(maps.Keys(d.paths)); !slices.Equal(described, served) {
			t.Errorf("described: %v\nserved: %v", described, served)
		}
	})
}

func testDescribedStory(t *testing.T, d description, token string) {
	do := func(operation, reason, body string, args ...any) answer {
		t.Helper()
		body = fmt.Sprintf(body, args...)
		check(t, d.validateRequest(t, service+operation, body))
		a := d.call(t, token, http.MethodPost, service+operation, body)
		if a.header.Get("Ruche-Reason") != reason {
			t.Fatalf("%s answered %s, want reason %q", operation, a.body, reason)
		}
		return a
	}
	do("OpenLease", "", `{"instance": "one", "ttl": "600.5s"}`)
	do("OpenLease", api.ReasonLeaseHeld, `{}`)
	do("Claim", "", `{"resources": [{"resource": "path:src/**"}]}`)
	do("Claim", api.ReasonClaimHeld, `{"resources": [{"resource": "path:src/a.go", "shared": true}]}`)
	do("RequestAuthority", "", `{"action": "ACTION_REVIEW", "pattern": "key:*", "reason": "to merge"}`)
	sent := do("Send", "", `{"to": ["alice"], "work": true, "job": "j", "priority": -1, "expireTime": "2200-01-01T00:00:00Z"}`)
	taken := do("Take", "", `{"limit": 1}`)
	do("Commit", "", `{"meta": {"idempotencyKey": "k"}, "steps": [{"put": {"key": "k", "parent": "0"}}, {"send": {"to": ["queue:q"]}},
		{"finish": {"deliveryId": %q, "fence": %q, "outcome": "OUTCOME_RETRY"}}]}`,
		taken.field(t, "deliveries.id"), taken.field(t, "deliveries.fence"))
	do("GetReceipt", "", `{"idempotencyKey": "k"}`)
	do("GetMessage", "", `{"messageId": %q}`, sent.field(t, "messageId"))
	do("Put", api.ReasonConflict, `{"meta": {"idempotencyKey": "lost"}, "key": "k", "parent": "0"}`)
	do("GetReceipt", "", `{"idempotencyKey": "lost"}`).want(t, "error.reason", api.ReasonConflict)

	// What a reply must hold is required, and not merely allowed.
	for _, field := range [][]string{{"header"}, {"header", "replayed"}, {"messageId"}} {
		reply, last := parseJSON(t, sent.body), len(field)-1
		delete(at(reply, field[:last]...), field[last])
		if d.validate(t, operationAt(service+"Send", http.MethodPost)+"/responses/200"+jsonSchema, reply) == nil {
			t.Errorf("the description allows a reply without %v", field)
		}
	}
}
