package transport_test

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
	"github.com/ruchehq/ruche/tests/testcluster"
	"github.com/ruchehq/ruche/transport"
)

func newKey(t *testing.T) pki.Key {
	key, err := pki.NewKey()
	check(t, err)
	return key
}

func newCA(t *testing.T) *pki.CA {
	ca, err := pki.NewCA("test")
	check(t, err)
	return ca
}

func newKeyring(t *testing.T, ca *pki.CA) *pki.Keyring {
	dir := t.TempDir()
	check(t, ca.Save(dir))
	keys, err := pki.OpenKeyring(dir)
	check(t, err)
	return keys
}

func newPeers(t *testing.T, ca *pki.CA) *transport.Peers {
	socket := listenOnLoopback(t)
	peers, err := transport.NewPeers(socket, socket.Addr().String(), newKeyring(t, ca), newKey(t))
	check(t, err)
	t.Cleanup(func() { check(t, peers.Close()) })
	return peers
}

// outsiders returns the certificates that must not pass for a member's.
func outsiders(t *testing.T, ca *pki.CA) map[string]tls.Certificate {
	foreign, err := newCA(t).NodeCertificate(newKey(t))
	check(t, err)
	joiner, err := newKey(t).SelfSigned()
	check(t, err)
	clientPort, err := ca.ServerCertificates("localhost")(nil)
	check(t, err)
	return map[string]tls.Certificate{"another cluster's node": foreign, "a node yet to join": joiner, "a client port": *clientPort}
}

func presenting(certificate tls.Certificate, protocol string) *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{protocol}, InsecureSkipVerify: true}
}

func TestDialChecksWhoAnswers(t *testing.T) {
	ca := newCA(t)
	from, to, foreign := newPeers(t, ca), newPeers(t, ca), newPeers(t, newCA(t))
	wiped := wire.Peer{ID: newKey(t).NodeID(), Addr: wire.ParsePeer(to.Addr().String()).Addr}
	for want, address := range map[string]net.Addr{"another cluster": foreign.Addr(), "has been replaced": wiped} {
		if _, err := from.Dial(raft.ServerAddress(address.String()), testTimeout); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}

	dialled, err := from.Dial(raft.ServerAddress(to.Addr().String()), testTimeout)
	check(t, err)
	_, err = to.Accept()
	check(t, err)
	check(t, to.Close())
	wantHangUp(t, "a node that has closed", dialled)
}

func wantHangUp(t *testing.T, who string, conn net.Conn) {
	t.Helper()
	defer conn.Close()
	check(t, conn.SetDeadline(time.Now().Add(testTimeout)))
	if _, err := conn.Read(make([]byte, 1)); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("%s: the connection stayed open: %v", who, err)
	}
}

func TestOnlyMembersReachRaft(t *testing.T) {
	ca := newCA(t)
	addr := wire.ParsePeer(newPeers(t, ca).Addr().String()).Addr
	for who, certificate := range outsiders(t, ca) {
		conn, err := tls.Dial("tcp", addr, presenting(certificate, "ruche-raft/1"))
		check(t, err)
		wantHangUp(t, who, conn)
	}
}

func TestPeerPort(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 2})
	t.Run("only members forward", func(t *testing.T) { testForwarding(t, cluster) })
	t.Run("join", func(t *testing.T) { testJoin(t, cluster) })
}

func testForwarding(t *testing.T, cluster *testcluster.Cluster) {
	c := caller{url: "https://" + cluster.Leader().Peers.Addr(), token: cluster.OperatorToken}
	forward := func(certificate tls.Certificate, operation string) answer {
		over := pipeline.NewTransport(pipeline.Quiet)
		defer over.CloseIdleConnections()
		over.TLSClientConfig = presenting(certificate, "h2")
		req := c.request(t, operation, "")
		req.Header.Set("Content-Type", "application/grpc")
		return send(t, &http.Client{Transport: over}, req)
	}
	for who, certificate := range outsiders(t, cluster.CA) {
		t.Run(who, func(t *testing.T) { forward(certificate, "Pipeline").wantRefusal(t, api.ReasonForbidden) })
	}
	member, err := cluster.CA.NodeCertificate(cluster.Nodes[1].Key)
	check(t, err)
	if got := forward(member, "Pipeline"); got.header.Get("Grpc-Status") != "0" {
		t.Errorf("a member got %v", got.header)
	}
	forward(member, "GetCaller").wantRefusal(t, api.ReasonForbidden)
}

func testJoin(t *testing.T, cluster *testcluster.Cluster) {
	invite, hash := cluster.Invite(), pki.Hash(cluster.CA.Cert)
	first, second := cluster.NewNode(), cluster.NewNode()
	join := func(at int, hash, invite string, key pki.Key, as *testcluster.Node) (joined *store.JoinResponse, err error) {
		cluster.Eventually("an answer to a join", func() bool {
			joined, err = transport.Join(t.Context(), cluster.Nodes[at].Peers.Addr(), hash, invite, key, as.Member())
			return !isTransient(api.ReasonOf(err))
		})
		return joined, err
	}
	refused := func(want string) func(*store.JoinResponse, error) {
		return func(joined *store.JoinResponse, err error) {
			t.Helper()
			if joined != nil || err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
	// None of these spends the invite.
	refused("not a node of the cluster")(join(0, pki.Hash(newCA(t).Cert), invite, second.Key, second))
	refused("INVALID: ")(join(0, hash, invite, first.Key, second))
	refused("UNAUTHENTICATED: ")(join(0, hash, cluster.OperatorToken, second.Key, second))

	// One of the two nodes forwards it, and the second time is a repeat.
	for at := range 2 {
		joined, err := join(at, hash, invite, first.Key, first)
		check(t, err)
		ca, err := pki.ParseCA(joined.CaCertificate, joined.CaKey)
		check(t, err)
		if pki.Hash(ca.Cert) != hash {
			t.Error("the joiner was given another CA")
		}
	}
	refused("FORBIDDEN: the invite has been used")(join(0, hash, invite, second.Key, second))
	if nodes := cluster.Status().Nodes; len(nodes) != 3 {
		t.Errorf("the members are %v", nodes)
	}
}
