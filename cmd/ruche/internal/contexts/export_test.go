package contexts

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/internal/pki"
)

func newCA(t *testing.T) *pki.CA {
	t.Helper()
	ca, err := pki.NewCA("c1")
	if err != nil {
		t.Fatal(err)
	}
	return ca
}

func TestABadExportIsRefusedWithoutItsValues(t *testing.T) {
	const secret = "hunter2"
	ca := newCA(t)
	whole := string(ca.PEM())
	for _, c := range []struct {
		field string
		value any
		want  string
	}{
		{"format", secret, "not a file that ruche context export wrote"},
		{"version", 2, "upgrade ruche"},
		{"version", nil, `"version" must be 1`},
		{"version", secret, `"version" has the wrong type`},
		{"clusterId", "ruche_" + secret, `"clusterId"`},
		{"endpoints", nil, "lists no node"},
		{"endpoints", secret, `"endpoints" has the wrong type`},
		{"endpoints", []string{"127.0.0.1:1", secret}, "endpoint 2 is not a URL"},
		{"endpoints", []string{"https://a:" + secret + "@b"}, "endpoint 1 is not a URL"},
		{"endpoints", []string{"https://a:70000"}, "port outside"},
		{"endpoints", []string{"http://" + secret}, "plain HTTP"},
		{"ca", secret, "not whole certificates"},
		{"ca", whole + whole[:100], "not whole certificates"},
		{"ca", whole + string(ca.Key.PEM()), "private key"},
		{"ca", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n", "damaged certificate"},
		{"operatorToken", secret, "one token at most"},
		{"agent", ExportedAgent{secret, secret}, "swarm/name"},
		{"agent", ExportedAgent{"a/b", secret + " x"}, "holds a space"},
		{"token", secret, `unknown field "token"`},
	} {
		fields := map[string]any{
			"format": exportFormat, "version": 1, "clusterId": "c1", "endpoints": []string{"https://a"}, "agent": ExportedAgent{"a/b", secret},
		}
		fields[c.field] = c.value
		data, _ := json.Marshal(fields)
		if _, err := ParseExport(data); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: got %v, want %s", data, err, c.want)
		}
	}
}

func TestImportTakesOnlyTheSavedCA(t *testing.T) {
	const near, far = "http://127.0.0.1:7420", "https://node1.example:7420"
	ours, theirs := string(newCA(t).PEM()), string(newCA(t).PEM())
	for name, c := range map[string]struct {
		savedCA, savedURL, ca, url string
		accepted                   bool
	}{
		"the same, spelt otherwise":   {strings.ReplaceAll(ours+ours, "\n", "\r\n"), near, ours, far, true},
		"ours and another":            {ours, far, ours + theirs, far, false},
		"none saved, on loopback":     {"", near, ours, near, true},
		"none saved, and a new node":  {"", near, theirs, far, false},
		"the system's, and a new one": {"", far, theirs, near, false},
	} {
		known := &Context{Clusters: map[string]*Cluster{"c1": {Endpoints: []string{c.savedURL}, CA: c.savedCA}}}
		e := &Export{ClusterID: "c1", Endpoints: []string{c.url}, CA: c.ca}
		if err := e.Prepare(); err != nil {
			t.Fatal(err)
		}
		if _, err := known.Import(e, false); (err == nil) != c.accepted {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
