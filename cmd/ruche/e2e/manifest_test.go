//go:build system && unix

package e2e

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ruchehq/ruche/api"
)

const clusterSecret = "9f2c4e71b0a85d36e4c19a7f53d80b62"

// manifest is a cluster whose nodes all get one command. Its first three are the founders.
type manifest struct {
	*cluster
	peers string
}

func newManifest(t *testing.T) manifest {
	m := manifest{cluster: &cluster{shell: newShell(t)}}
	var peers []string
	for i := range 3 {
		n := m.newNode(fmt.Sprint("n", i+1))
		m.nodes, peers = append(m.nodes, n), append(peers, n.peerAddr)
	}
	m.peers = strings.Join(peers, ",")
	m.shell = m.with("RUCHE_ENDPOINTS=" + strings.Join(urls(m.nodes), ","))
	m.save("secret", clusterSecret+"\n")
	return m
}

func (m manifest) save(name, content string) {
	if err := os.WriteFile(filepath.Join(m.home, name), []byte(content), 0o600); err != nil {
		m.t.Fatal(err)
	}
}

func (m manifest) serve(n *node, flags ...string) {
	n.process = m.start(slices.Concat([]string{"serve"}, n.flags(),
		[]string{"--peers", m.peers, "--bootstrap-expect", "3", "--cluster-secret-file", "secret"}, flags)...)
}

func (m manifest) wipe(n *node) {
	n.kill()
	if err := os.RemoveAll(n.dataDir); err != nil {
		m.t.Fatal(err)
	}
}

func (m manifest) awaitLog(n *node, text string) {
	m.t.Helper()
	eventually(m.t, fmt.Sprintf("%s logs %q", n.name, text), func() bool { return strings.Contains(n.stderr(), text) })
}

// idOf returns the id of the member that has a node's name, or "".
func (m manifest) idOf(n *node) string {
	nodes := m.status().Nodes
	if i := slices.IndexFunc(nodes, func(member *api.Node) bool { return member.Name == n.name }); i >= 0 {
		return nodes[i].Id
	}
	return ""
}

// awaitProbe waits until a node is alive, and /readyz gives a status.
func (m manifest) awaitProbe(n *node, ready int) {
	m.t.Helper()
	get := func(path string) int {
		res, err := http.Get(n.url() + path)
		if err != nil {
			return 0
		}
		res.Body.Close()
		return res.StatusCode
	}
	eventually(m.t, fmt.Sprint(n.name, " gives ", ready), func() bool { return get("/livez") == http.StatusOK && get("/readyz") == ready })
}

func TestOneCommandFormsRepairsGrowsAndShrinksACluster(t *testing.T) {
	t.Parallel()
	m := newManifest(t)
	n1, n2, n3 := m.nodes[0], m.nodes[1], m.nodes[2]

	// Two of three wait, and so does the command that gives the first token. A node with another secret is no third.
	m.save("windows", "\uFEFF"+clusterSecret+"\r\n")
	m.save("wrong", clusterSecret+"0")
	m.serve(n1)
	m.serve(n2, "--cluster-secret-file", "windows")
	m.serve(n3, "--cluster-secret-file", "wrong")
	for _, n := range m.nodes {
		m.awaitLog(n, "another cluster secret")
		m.awaitProbe(n, http.StatusServiceUnavailable)
	}
	if err := n1.post(t.Context(), "", &api.DescribeRequest{}, &api.DescribeResponse{}); !strings.Contains(fmt.Sprint(err), "yet to form") {
		t.Errorf("a waiting node answered a call with %v", err)
	}
	asking := m.start("admin", "operator-token", "--json", "--data-dir", n2.dataDir, "--timeout", patience.String())
	n3.signal(syscall.SIGTERM)
	if code := n3.wait(); code != 0 {
		t.Errorf("a waiting node exited with %d on SIGTERM", code)
	}
	m.serve(n3)
	var first struct{ OperatorToken, ClusterID, CA string }
	if asking.wait() != 0 || json.Unmarshal([]byte(asking.stdout()), &first) != nil || !strings.Contains(first.CA, "CERTIFICATE") {
		t.Fatalf("operator-token printed %s%s", asking.stdout(), asking.stderr())
	}
	m.shell = m.with("RUCHE_TOKEN=" + first.OperatorToken)
	m.awaitHealthy()
	m.run("put", "kept", "since the start", "--parent", "0")

	// A wiped node takes the place of its former self, and an unlisted one is added.
	former, n4 := m.idOf(n1), m.newNode("n4")
	m.wipe(n1)
	m.serve(n1)
	m.nodes = append(m.nodes, n4)
	m.serve(n4)
	m.awaitProbe(n1, http.StatusOK)
	m.awaitProbe(n4, http.StatusOK)
	if id := m.idOf(n1); id == former || id == "" {
		t.Errorf("the wiped node had the id %s, and has %q", former, id)
	}

	// A second node with a live member's name is kept out.
	before, twin := m.idOf(n2), m.newNode("twin")
	twin.name = n2.name
	m.serve(twin)
	m.awaitLog(twin, "choose another name")
	twin.kill()
	if m.idOf(n2) != before {
		t.Error("a second node of the same name took a live member's place")
	}

	// A node that is removed while it runs stays out until its next start. One that is removed while it is down comes straight back.
	m.run("admin", "remove", n4.name)
	m.awaitLog(n4, "only if it is restarted")
	m.awaitProbe(n4, http.StatusServiceUnavailable)
	n3.kill()
	m.run("admin", "remove", n3.name)
	if m.idOf(n4) != "" {
		t.Error("a removed node joined again with no restart")
	}
	n4.kill()
	// Both then join a cluster whose CA is no longer the one in their folders.
	m.run("admin", "rotate-ca")
	for _, n := range []*node{n3, n4} {
		m.serve(n)
	}
	m.awaitHealthy()
	m.run("admin", "verify")
	if got, id := m.run("get", "kept"), m.status().Header.ClusterId; !strings.Contains(got, "since the start") || id != first.ClusterID {
		t.Errorf("cluster %s has become %s, and the key holds %q", first.ClusterID, id, got)
	}
	_ = filepath.WalkDir(n1.dataDir, func(path string, _ fs.DirEntry, _ error) error {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(clusterSecret)) {
			t.Errorf("%s holds the cluster secret", path)
		}
		return nil
	})
}

// Wiped and cut off, the one founder would form a second cluster beside the other two.
func TestOneFounderIsTooFewForThreeNodes(t *testing.T) {
	t.Parallel()
	m := newManifest(t)
	all, third := m.peers, m.nodes[2]
	m.peers = m.nodes[0].peerAddr
	for _, n := range m.nodes[:2] {
		m.serve(n, "--bootstrap-expect", "1")
		m.awaitProbe(n, http.StatusOK)
	}
	m.serve(third, "--bootstrap-expect", "1")
	m.awaitLog(third, "needs 2 founders")
	third.kill()
	m.peers = all
	m.serve(third)
	m.awaitProbe(third, http.StatusOK)
}

func TestAManifestSuppliesTheTokenAndCertificateNames(t *testing.T) {
	t.Parallel()
	const token = "q7Hd0ZsLm3VxR8bTnE5kYw2C"
	m := newManifest(t)
	n := m.nodes[0]
	m.save("token", token+"\r\n")
	// The advertised name is never looked up, and away from loopback it brings TLS.
	listen := n.clientAddr
	n.clientAddr, m.peers = "n1.invalid:7420", n.peerAddr
	m.serve(n, "--bootstrap-expect", "1", "--operator-token-file", "token", "--client-listen", listen,
		"--tls-names", "ruche.example, *.nodes.example,192.0.2.7")
	m.awaitLog(n, "coordinating")

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(filepath.Join(n.dataDir, "ca.pem")))(t))
	for name, valid := range map[string]bool{"ruche.example": true, "a.nodes.example": true, "192.0.2.7": true, "other.example": false} {
		conn, err := tls.Dial("tcp", listen, &tls.Config{RootCAs: roots, ServerName: name})
		if (err == nil) != valid {
			t.Errorf("as %s: %v", name, err)
		}
		if err == nil {
			conn.Close()
		}
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	defer transport.CloseIdleConnections()
	req := must(http.NewRequest(http.MethodPost, "https://"+listen+"/ruche.v1.AdminService/GetStatus", strings.NewReader("{}")))(t)
	req.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer " + token}}
	res, err := transport.RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		t.Errorf("the manifest's token got %s", res.Status)
	}
}
