package node

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/cmd/ruche/internal/manifest"
	"github.com/ruchehq/ruche/internal/clustersecret"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	// askTimeout bounds a request to another node. One to join has longer, since the coordinator makes calls of its own for it.
	askTimeout   = 3 * time.Second
	admitTimeout = 10 * time.Second
	// warnEvery is how often a warning that still holds is logged again.
	warnEvery = 30 * time.Second
)

// Manifest holds the settings with which a node finds its cluster by itself.
type Manifest struct {
	// SecretFile holds the secret that the nodes share.
	SecretFile string
	// Expect is how many of the seeds, from the first, form the cluster. With 0, the node only joins one.
	Expect int
	// OperatorTokenFile, if set, holds the operator's token for a cluster that forms.
	OperatorTokenFile string
}

// manifestNode is a process that serves from a manifest. Its folder may be empty, a member's or a removed node's.
type manifestNode struct {
	ServeOptions
	secret clustersecret.Secret
	// operator is the hash of the manifest's operator token, or nil.
	operator []byte
	// running is the latest node that this process has run.
	running *cluster.Node
	// warnedAt is when a wrong secret was last logged, in Unix nanoseconds.
	warnedAt atomic.Int64
}

func serveFromManifest(ctx context.Context, o ServeOptions) error {
	m := &manifestNode{ServeOptions: o}
	if err := m.check(); err != nil {
		return err
	}
	if err := m.readSecrets(); err != nil {
		return err
	}
	lock, err := lockFolder(ctx, o.DataDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	for err == nil && ctx.Err() == nil {
		err = m.serveStage(ctx)
	}
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		return nil
	}
	return err
}

// serveStage does what the folder calls for. It returns nil when ctx has ended or the folder has changed.
func (m *manifestNode) serveStage(ctx context.Context) error {
	f, err := load(m.DataDir)
	if errors.Is(err, ErrEmpty) {
		return m.apply(ctx, nil)
	} else if err != nil {
		return err
	}
	if err := f.remove(promiseFile, nextKeyFile); err != nil {
		return err
	}
	m.running = nil
	err = f.serve(ctx, m.ServeOptions, m)
	switch {
	case !errors.Is(err, cluster.ErrRemoved):
		return err
	case m.running != nil && m.running.WasConfirmed():
		return m.park(ctx, f)
	}
	return m.apply(ctx, f)
}

func (m *manifestNode) check() error {
	switch {
	case m.SecretFile == "":
		return refuse.Invalid("--bootstrap-expect and --operator-token-file need --cluster-secret-file")
	case m.Name == "" || m.ClientAddr == "" || m.PeerAddr == "" || len(m.Seeds) == 0:
		return refuse.Invalid("--cluster-secret-file needs --name, --client-addr, --peer-addr and --peers, since the folder may be empty")
	case m.Expect < 0 || m.Expect > len(m.Seeds):
		return refuse.Invalid("--bootstrap-expect is %d, and --peers has %d addresses; list every node, this one too, "+
			"and expect from 0 to that many", m.Expect, len(m.Seeds))
	}
	for i, addr := range m.Seeds {
		if err := checkAdvertised("peer", addr); err != nil {
			return err
		}
		if slices.ContainsFunc(m.Seeds[:i], func(earlier string) bool { return strings.EqualFold(earlier, addr) }) {
			return refuse.Invalid("--peers has %s twice", addr)
		}
	}
	_, err := Settings{m.DataDir, m.Name, m.Addresses}.folder()
	return err
}

func (m *manifestNode) readSecrets() error {
	shared, err := clustersecret.ReadFile(m.SecretFile)
	if err != nil {
		return refuse.Invalid("cannot use the cluster secret: %v", err)
	}
	m.secret, err = clustersecret.New(shared)
	if err != nil || m.OperatorTokenFile == "" {
		return err
	}
	token, err := readOperatorToken(m.OperatorTokenFile)
	switch {
	case err != nil:
		return err
	case token == shared:
		return refuse.Invalid("the operator's token in %s is the cluster secret, which must never be sent; make another", m.OperatorTokenFile)
	}
	m.operator = secret.Hash(token)
	return nil
}

func readOperatorToken(path string) (string, error) {
	token, err := clustersecret.ReadToken(path)
	switch {
	case err != nil:
		return "", refuse.Invalid("cannot use the operator's token: %v", err)
	case strings.ContainsFunc(token, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsPrint(r) }):
		return "", refuse.Invalid("the operator's token in %s must be printable ASCII, to go in an HTTP header", path)
	}
	return token, nil
}

// handler serves the connections of nodes that offer the cluster secret.
func (m *manifestNode) handler(answer func(caller string, request *store.ManifestRequest) *store.ManifestAnswer) func(*tls.Conn) {
	return func(conn *tls.Conn) {
		// The caller reports any other failure.
		if !errors.Is(m.secret.Answer(conn, answer), clustersecret.ErrWrongSecret) {
			return
		}
		last, now := m.warnedAt.Load(), time.Now().UnixNano()
		if time.Duration(now-last).Abs() > warnEvery && m.warnedAt.CompareAndSwap(last, now) {
			m.Logger.Warn("refused a node", "from", conn.RemoteAddr(), "error", clustersecret.ErrWrongSecret)
		}
	}
}

// secretNetwork implements manifest.Network, for the node that has a key.
type secretNetwork struct {
	secret clustersecret.Secret
	key    pki.Key
}

func (n secretNetwork) AskAll(ctx context.Context, addrs []string, request *store.ManifestRequest) []manifest.Reply {
	timeout := askTimeout
	if request.Join != nil {
		timeout = admitTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	replies := make([]manifest.Reply, len(addrs))
	var calls sync.WaitGroup
	for i, addr := range addrs {
		calls.Go(func() {
			answer, err := n.secret.Ask(ctx, addr, n.key, request)
			replies[i] = manifest.Reply{ManifestAnswer: answer, Addr: addr, Err: err}
		})
	}
	calls.Wait()
	return replies
}
