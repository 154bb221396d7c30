package transport_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
	"github.com/ruchehq/ruche/tests/testcluster"
	"github.com/ruchehq/ruche/transport"
)

func keyringOf(t *testing.T, n *testcluster.Node) *pki.Keyring {
	keys, err := pki.OpenKeyring(n.KeysDir)
	check(t, err)
	return keys
}

func beginRotation(t *testing.T, c *testcluster.Cluster) {
	_, err := c.Operator.RotateCA(t.Context(), &api.RotateCARequest{})
	check(t, err)
}

// awaitRotation returns the new CA, which every node must have as its only one.
func awaitRotation(t *testing.T, c *testcluster.Cluster) *pki.CA {
	t.Helper()
	c.Eventually("the rotation to end", func() bool { return !c.Status().CaRotating })
	ca := keyringOf(t, c.Nodes[0]).Current()
	for _, n := range c.Nodes {
		if keys := keyringOf(t, n); keys.Current().Hash() != ca.Hash() || keys.Next() != nil || ca.Hash() == c.CA.Hash() {
			t.Fatalf("%s does not have just the new CA", n.Name)
		}
	}
	c.CA = ca
	return ca
}

func removeNode(t *testing.T, c *testcluster.Cluster, n *testcluster.Node) {
	check(t, n.Stop())
	c.Eventually("the removal", func() bool {
		_, err := c.Operator.RemoveNode(t.Context(), &api.RemoveNodeRequest{Node: n.Name})
		return err == nil
	})
	c.Nodes = c.Others(n)
}

// folderHolder has a removed node's folder: the CA's key, and the hash of the operator's token from the log. It uses a new key of
// its own, since the removed node's is refused already.
type folderHolder struct {
	t        *testing.T
	peers    *transport.Peers
	http     *http.Client
	operator []byte
}

func newFolderHolder(t *testing.T, ca *pki.CA, operatorToken string) *folderHolder {
	certificate, err := ca.NodeCertificate(newKey(t))
	check(t, err)
	over := pipeline.NewTransport(testTimeout)
	over.TLSClientConfig, over.DialContext = presenting(certificate, "h2"), pipeline.Dialer(t.Context(), testTimeout)
	return &folderHolder{t, newPeers(t, ca), &http.Client{Transport: over}, secret.Hash(operatorToken)}
}

// callAsOperator forwards a call, as a follower would.
func (h *folderHolder) callAsOperator(link *pipeline.Link) error {
	replies := make(chan *api.PipelineReply, 1)
	link.Call(&api.PipelineCall{Operation: "ListSwarms", Credential: h.operator}, func(reply *api.PipelineReply) { replies <- reply })
	if refusal := (<-replies).Error; refusal != nil {
		return refusal
	}
	return nil
}

// post returns the status of an empty request to a peer route. It does not care who answers.
func (h *folderHolder) post(n *testcluster.Node, route string) int {
	response, err := h.http.Post("https://"+n.Peers.Addr()+"/ruche.store.v1.Peer/"+route, "application/proto", http.NoBody)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

// poseAsNode returns the URL of a server with a certificate from the CA, and a channel that gets the result of each handshake.
func poseAsNode(t *testing.T, ca *pki.CA) (string, <-chan error) {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{GetCertificate: ca.ServerCertificates("localhost"), NextProtos: []string{"h2"}})
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	handshakes := make(chan error, 1)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			select {
			case handshakes <- conn.(*tls.Conn).Handshake():
			default:
			}
			_ = conn.Close()
		}
	}()
	return "https://" + listener.Addr().String(), handshakes
}

// deceives reports whether a client that trusts these certificates completes a handshake with a server of the CA.
func deceives(t *testing.T, ca *pki.CA, trusted []byte) bool {
	url, handshakes := poseAsNode(t, ca)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() { _, _ = client.Connect(ctx, client.Config{Endpoints: []string{url}, CA: trusted}) }()
	return <-handshakes == nil
}

func TestAfterARotationARemovedFolderOpensNothing(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, TLS: true, SnapshotBytes: 1})
	old, gone := c.CA, c.Others(c.Leader())[0]
	removeNode(t, c, gone)
	holder := newFolderHolder(t, old, c.OperatorToken)
	fixed := c.Connect(c.OperatorToken, c.Nodes[0])

	// Each of these works before the rotation.
	var link *pipeline.Link
	c.Eventually("a forwarded call", func() bool {
		var err error
		link, err = pipeline.Dial(t.Context(), holder.http, "https://"+c.Leader().Peers.Addr(), "")
		return err == nil && holder.callAsOperator(link) == nil
	})
	var raftConns []net.Conn
	for _, n := range c.Nodes {
		conn, err := holder.peers.Dial(raft.ServerAddress(wire.Peer{ID: n.Key.NodeID(), Addr: n.Peers.Addr()}.String()), testTimeout)
		check(t, err)
		raftConns = append(raftConns, conn)
		if status := holder.post(n, "Exchange"); status != http.StatusOK {
			t.Fatalf("a report got %d", status)
		}
	}
	invite := c.Invite()
	if !deceives(t, old, c.Operator.CA()) {
		t.Fatal("the old CA was not trusted")
	}

	beginRotation(t, c)
	ca := awaitRotation(t, c)

	if err := holder.callAsOperator(link); err == nil {
		t.Error("a stream from before the rotation still works")
	}
	for _, conn := range raftConns {
		wantHangUp(t, "Raft from before the rotation", conn)
	}
	forged, err := old.NodeCertificate(newKey(t))
	check(t, err)
	own, err := old.NodeCertificate(gone.Key)
	check(t, err)
	for _, n := range c.Nodes {
		for _, certificate := range []tls.Certificate{forged, own} {
			conn, err := tls.Dial("tcp", n.Peers.Addr(), presenting(certificate, "ruche-raft/1"))
			check(t, err)
			wantHangUp(t, "Raft after the rotation", conn)
		}
		for _, route := range []string{"Exchange", "SetOperator", "CAKey"} {
			c.Eventually(route+" to be refused", func() bool { return holder.post(n, route) == http.StatusForbidden })
		}
		if _, err := pipeline.Dial(t.Context(), holder.http, "https://"+n.Peers.Addr(), ""); err == nil {
			t.Errorf("%s still takes forwarded calls", n.Name)
		}
		key := newKey(t)
		joiner := &store.Node{Id: key.NodeID(), Name: "joiner", Url: gone.URL, PeerAddr: gone.Peers.Addr(), Level: store.Level}
		c.Eventually("an invite from before the rotation to be refused", func() bool {
			_, err := transport.Join(t.Context(), n.Peers.Addr(), ca.Hash(), invite, key, joiner)
			return api.ReasonOf(err) == api.ReasonUnauthenticated
		})
	}
	member, err := transport.NewPeers(listenOnLoopback(t), "member", keyringOf(t, c.Nodes[0]), c.Nodes[0].Key)
	check(t, err)
	defer member.Close()
	if _, err := member.Dial(raft.ServerAddress(holder.peers.Addr().String()), testTimeout); !strings.Contains(fmt.Sprint(err), "CA was replaced") {
		t.Errorf("a member that dialled the holder of the old key got %v", err)
	}
	for _, running := range []*client.Client{c.Operator, fixed} {
		c.Eventually("a running client to trust only the new CA", func() bool {
			_, err := running.ListSwarms(t.Context(), &api.ListSwarmsRequest{})
			check(t, err)
			return bytes.Equal(running.CA(), ca.PEM())
		})
	}
	if deceives(t, old, c.Operator.CA()) {
		t.Error("the old CA is still trusted")
	}
	checkKeyIsNotStored(t, c, ca)
}

func listenOnLoopback(t *testing.T) net.Listener {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	return socket
}

// checkKeyIsNotStored looks in a backup, and in each node's log, snapshot and archive. The certificate shows that the search works.
func checkKeyIsNotStored(t *testing.T, c *testcluster.Cluster, ca *pki.CA) {
	var backup bytes.Buffer
	c.Eventually("a backup", func() bool {
		state, _ := c.Leader().Running.StateFrom(t.Context(), 0)
		defer state.Close()
		backup.Reset()
		check(t, state.Save(&backup))
		return bytes.Contains(backup.Bytes(), ca.PEM())
	})
	stored := map[string][]byte{"the backup": backup.Bytes()}
	for _, n := range c.Nodes {
		check(t, n.Stop())
		check(t, filepath.WalkDir(n.Dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			content, err := os.ReadFile(path)
			stored[n.Name] = append(stored[n.Name], content...)
			return err
		}))
	}
	block, _ := pem.Decode(ca.Key.PEM())
	// The private scalar follows seven bytes of DER, and is in the first line of the PEM.
	scalar, line := block.Bytes[7:39], bytes.Split(ca.Key.PEM(), []byte("\n"))[1]
	for where, content := range stored {
		if !bytes.Contains(content, ca.PEM()) || bytes.Contains(content, scalar) || bytes.Contains(content, line) {
			t.Errorf("%s has the new key, or lacks the new certificate", where)
		}
	}

	restored, err := cluster.LoadBackup(&backup, filepath.Join(t.TempDir(), "work"))
	check(t, err)
	defer restored.Close()
	restored.ResetForNewCluster(&store.Genesis{ClusterId: "new", CaHash: "its own", Node: c.Nodes[0].Member()}, time.Now(), false)
	if root := restored.Root(); root.Authority != nil || root.CaHash != "its own" {
		t.Errorf("a restored cluster has %v", root)
	}
}

// blockPromotion keeps a running node from replacing its key file, until the result is called.
func blockPromotion(t *testing.T, n *testcluster.Node) (unblock func()) {
	path := filepath.Join(n.KeysDir, "ca.key")
	check(t, errors.Join(os.Rename(path, path+".aside"), os.Mkdir(path, 0o700)))
	return func() { check(t, errors.Join(os.Remove(path), os.Rename(path+".aside", path))) }
}

// writeUntil writes keys until the result is called, and fails the test if a call fails.
func writeUntil(t *testing.T, c *client.Client) (stop func()) {
	stopped, failed := make(chan struct{}), make(chan error, 1)
	go func() {
		for i := 0; ; i++ {
			_, err := c.Put(t.Context(), &api.PutRequest{Key: fmt.Sprint("k", i), Parent: new(uint64)})
			if err != nil {
				failed <- err
				return
			}
			select {
			case <-stopped:
				failed <- nil
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	}()
	return func() {
		close(stopped)
		check(t, <-failed)
	}
}

func hasNext(n *testcluster.Node) bool {
	_, err := os.Stat(filepath.Join(n.KeysDir, "ca.next"))
	return err == nil
}

func TestARotationOutlastsAStopAtEachStep(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, TLS: true})
	old, first := c.CA, c.Leader()
	down, blocked := c.Others(first)[0], c.Others(first)[1]
	stopWriting := writeUntil(t, c.Connect(c.AddAgent("writer")))

	// With a node down, the key is handed out and no more.
	check(t, down.Stop())
	beginRotation(t, c)
	c.Eventually("an alarm", func() bool {
		return hasNext(first) && hasNext(blocked) &&
			slices.ContainsFunc(c.Status().Alarms, func(alarm string) bool { return strings.Contains(alarm, "while "+down.Name+" is down") })
	})
	if keyringOf(t, first).Current().Hash() != old.Hash() {
		t.Fatal("the CA was replaced without a member")
	}

	// A certificate from the old CA does not get the new key.
	next := keyringOf(t, first).Next()
	wanted := &store.Rotation{Hash: next.Hash(), Certificate: string(next.PEM())}
	err := newPeers(t, old).FetchCA(t.Context(), wire.Peer{Addr: first.Peers.Addr()}, wanted)
	if api.ReasonOf(err) != api.ReasonForbidden {
		t.Fatalf("asking for the key gave %v", err)
	}

	// The coordinator stops, and a node joins meanwhile. Then one node cannot put the new CA in use.
	unblock := blockPromotion(t, blocked)
	joiner := c.Join()
	check(t, first.Stop())
	down.Start()
	first.Start()
	joiner.Start()
	c.Eventually("the others to use the new CA", func() bool {
		return !slices.ContainsFunc(c.Others(blocked), func(n *testcluster.Node) bool {
			keys, err := pki.OpenKeyring(n.KeysDir)
			return err != nil || keys.Current().Hash() == old.Hash()
		})
	})
	c.AwaitHealthy()
	if !c.Status().CaRotating || !bytes.Equal(c.Operator.CA(), old.PEM()) {
		t.Fatal("the rotation ended while a node still used the old CA")
	}

	// A node that has the new key is removed, and every other restarts.
	taken := keyringOf(t, joiner).Current()
	removeNode(t, c, joiner)
	for _, n := range c.Nodes {
		check(t, n.Stop())
	}
	unblock()
	for _, n := range c.Nodes {
		n.Start()
	}
	if awaitRotation(t, c).Hash() == taken.Hash() {
		t.Error("the rotation ended with a key that a removed node has")
	}
	stopWriting()

	// A folder from before the rotation catches up.
	check(t, down.Stop())
	check(t, old.Save(down.KeysDir))
	down.Start()
	c.Eventually("the node to get the new CA", func() bool {
		keys, err := pki.OpenKeyring(down.KeysDir)
		return err == nil && keys.Current().Hash() == c.CA.Hash()
	})
	c.Join().Start()
	c.AwaitHealthy()
}
