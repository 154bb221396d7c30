//go:build system && unix

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

// Ports lie below the demo's, and below those that systems give to outgoing
// connections, so that a killed node finds its own still free.
const (
	firstPort = 10000
	portCount = 10000
	setUps    = 5
)

// lastPort only rises, so no two tests get the same port.
var lastPort atomic.Int32

func init() { lastPort.Store(rand.Int32N(portCount)) }

func freeAddr(t *testing.T) (addr string) {
	t.Helper()
	eventually(t, "a port is free", func() bool {
		addr = fmt.Sprint("127.0.0.1:", firstPort+lastPort.Add(1)%portCount)
		listener, err := net.Listen("tcp", addr)
		return err == nil && listener.Close() == nil
	})
	return addr
}

// cluster is node processes, set up with the commands that an operator types.
// Its shell acts as that operator.
type cluster struct {
	shell
	nodes         []*node
	operatorToken string
}

// node is a data folder, and the latest process to serve it.
type node struct {
	*process
	name, dataDir, clientAddr, peerAddr string
}

func (n *node) url() string { return "http://" + n.clientAddr }

func (n *node) flags() []string {
	return []string{"--data-dir", n.dataDir, "--name", n.name, "--client-addr", n.clientAddr, "--peer-addr", n.peerAddr}
}

// newCluster returns three healthy voters. It starts over if another program takes a port first.
func newCluster(t *testing.T) *cluster {
	t.Helper()
	for range setUps {
		c := &cluster{shell: newShell(t)}
		if c.found() && c.join(c.newNode("n2")) && c.join(c.newNode("n3")) {
			c.awaitHealthy()
			return c
		}
		for _, n := range c.nodes {
			n.kill()
		}
	}
	t.Fatalf("a port was taken in each of %d set-ups", setUps)
	return nil
}

func (c *cluster) newNode(name string) *node {
	return &node{name: name, dataDir: filepath.Join(c.home, name), clientAddr: freeAddr(c.t), peerAddr: freeAddr(c.t)}
}

func (c *cluster) found() bool {
	n := c.newNode("n1")
	c.operatorToken = c.field("operatorToken", append([]string{"admin", "init"}, n.flags()...)...)
	c.shell = c.with("RUCHE_TOKEN=" + c.operatorToken)
	return c.add(n)
}

// join invites a node and runs it. It reports false if a port was taken.
func (c *cluster) join(n *node) bool {
	invite := c.field("token", "admin", "invite")
	c.run(append([]string{"admin", "join", invite}, n.flags()...)...)
	return c.add(n)
}

func (c *cluster) add(n *node) bool {
	c.nodes = append(c.nodes, n)
	c.shell = c.with("RUCHE_ENDPOINTS=" + strings.Join(urls(c.nodes), ","))
	c.serve(n)
	// The log tells, because whatever answers on the port may be another program.
	eventually(c.t, n.name+" listens", func() bool { return !n.running() || strings.Contains(n.stderr(), n.url()) })
	if !n.running() && !strings.Contains(n.stderr(), syscall.EADDRINUSE.Error()) {
		c.t.Fatalf("%s did not start", n.name)
	}
	return n.running()
}

// serve starts a node's process, and does not wait for it.
func (c *cluster) serve(n *node) {
	n.process = c.start("serve", "--data-dir", n.dataDir)
}

// status asks through the given nodes, or through any.
func (c *cluster) status(via ...*node) *api.GetStatusResponse {
	c.t.Helper()
	asker, status := c.shell, &api.GetStatusResponse{}
	if len(via) > 0 {
		asker = c.with("RUCHE_ENDPOINTS=" + strings.Join(urls(via), ","))
	}
	if err := protojson.Unmarshal([]byte(asker.run("admin", "status", "--json")), status); err != nil {
		c.t.Fatal(err)
	}
	return status
}

// awaitHealthy waits until every node is a healthy voter.
func (c *cluster) awaitHealthy() {
	c.t.Helper()
	eventually(c.t, "every node is a healthy voter", func() bool {
		status := c.status()
		return len(status.Nodes) == len(c.nodes) &&
			!slices.ContainsFunc(status.Nodes, func(n *api.Node) bool { return !n.Voter || !n.Healthy })
	})
}

// leader returns the coordinator, its epoch and the other nodes.
func (c *cluster) leader() (leader *node, epoch uint64, followers []*node) {
	c.t.Helper()
	var status *api.GetStatusResponse
	eventually(c.t, "there is a coordinator", func() bool {
		status = c.status()
		return status.Coordinator != ""
	})
	i := slices.IndexFunc(c.nodes, func(n *node) bool { return n.name == status.Coordinator })
	return c.nodes[i], status.Epoch, slices.Concat(c.nodes[:i], c.nodes[i+1:])
}

// addAgent returns a new agent's token.
func (c *cluster) addAgent(name string) string {
	c.t.Helper()
	return c.field("token", "agent", "add", name)
}

// connect returns a client that keeps to the given nodes, or else uses all.
func (c *cluster) connect(token string, only ...*node) *client.Client {
	c.t.Helper()
	config := client.Config{Endpoints: urls(c.nodes), Token: token, Timeout: patience}
	if len(only) > 0 {
		config.Endpoints, config.FixedEndpoints = urls(only), true
	}
	connected := must(client.Connect(c.t.Context(), config))(c.t)
	c.t.Cleanup(connected.Close)
	return connected
}

func urls(nodes []*node) (list []string) {
	for _, n := range nodes {
		list = append(list, n.url())
	}
	return list
}

// post sends one request as JSON, once. It shows what a node really says, where
// the Go client would retry or discard. A refusal is an *api.Error with only its reason and text.
func (n *node) post(ctx context.Context, token string, request, reply proto.Message) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	body, err := protojson.Marshal(request)
	if err != nil {
		return err
	}
	operation := strings.TrimSuffix(string(proto.MessageName(request).Name()), "Request")
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, n.url()+"/ruche.v1.CoordinatorService/"+operation, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer " + token}}
	req.Close = true
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if body, err = io.ReadAll(res.Body); err != nil {
		return err
	}
	if res.StatusCode != http.StatusOK {
		return &api.Error{Reason: res.Header.Get("Ruche-Reason"), Message: string(body)}
	}
	return protojson.Unmarshal(body, reply)
}
