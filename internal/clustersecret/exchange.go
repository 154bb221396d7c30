// Package clustersecret reads the secret that the nodes of a manifest share, and carries one request and its answer between
// two nodes that prove to each other that they have it. It does not know what the messages mean.
//
// The secret is never sent. Each side sends an HMAC of keying material that is exported from the TLS session (RFC 5705),
// so a proof is good for one session and one direction only: it cannot be replayed, reflected or relayed.
package clustersecret

import (
	"bufio"
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	// Protocol marks, in the TLS handshake, a connection that this package serves.
	Protocol = "ruche-manifest/1"
	// stretchRounds slows down the guessing of a secret by a false node that has been sent a proof.
	stretchRounds   = 100_000
	maxMessageBytes = 256 << 10
	// ioTimeout bounds how long a caller may take to send its proof and request, and to read the answer.
	ioTimeout = 5 * time.Second

	asCaller = "caller"
	asCallee = "callee"
)

// ErrWrongSecret is what both sides get if their secrets differ.
var ErrWrongSecret = errors.New("it has another cluster secret; give every node the same --cluster-secret-file")

// Secret is the key that a cluster secret gives.
type Secret struct {
	key []byte
}

// New derives the key from what [ReadFile] returned.
func New(text string) (Secret, error) {
	key, err := pbkdf2.Key(sha256.New, text, []byte("ruche cluster secret"), stretchRounds, sha256.Size)
	return Secret{key}, err
}

// TLSConfig is for either side. A node's certificate only shows its id, and the proofs take the place of the usual check.
func TLSConfig(key pki.Key) (*tls.Config, error) {
	certificate, err := key.SelfSigned()
	return &tls.Config{
		Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS13, NextProtos: []string{Protocol},
		ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true, SessionTicketsDisabled: true,
	}, err
}

// proofs returns what the caller and the callee must send on this connection.
func (s Secret) proofs(conn *tls.Conn) (caller, callee []byte, err error) {
	state := conn.ConnectionState()
	session, err := state.ExportKeyingMaterial("EXPORTER-"+Protocol, nil, sha256.Size)
	proof := func(role string) []byte {
		mac := hmac.New(sha256.New, s.key)
		mac.Write(append([]byte(role), session...))
		return mac.Sum(nil)
	}
	return proof(asCaller), proof(asCallee), err
}

// Ask sends one request to a peer address, as the node that has this key. The answer's node is the one that holds the key at the other end.
func (s Secret) Ask(ctx context.Context, addr string, key pki.Key, request *store.ManifestRequest) (*store.ManifestAnswer, error) {
	config, err := TLSConfig(key)
	if err != nil {
		return nil, err
	}
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	return s.ask(conn.(*tls.Conn), request)
}

func (s Secret) ask(conn *tls.Conn, request *store.ManifestRequest) (*store.ManifestAnswer, error) {
	own, theirs, err := s.proofs(conn)
	if err != nil {
		return nil, err
	}
	// The caller proves first, so that someone who only reaches the port gets nothing to test guesses against.
	if _, err := conn.Write(own); err != nil {
		return nil, err
	}
	err = expect(conn, theirs)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		return nil, errors.New("it closed the connection, so it is starting, or runs without --cluster-secret-file")
	} else if err != nil {
		return nil, err
	}
	answer := &store.ManifestAnswer{}
	if _, err := protodelim.MarshalTo(conn, request); err != nil {
		return nil, err
	}
	if err := receive(conn, answer); err != nil {
		return nil, err
	}
	if id := peerID(conn); answer.GetNode().GetId() != id {
		return nil, fmt.Errorf("it has the key of node %s, and answers as another", id)
	}
	return answer, nil
}

// Answer serves one request on a connection that was accepted for [Protocol], and closes it. answer is given the caller's id.
func (s Secret) Answer(conn *tls.Conn, answer func(caller string, request *store.ManifestRequest) *store.ManifestAnswer) error {
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(ioTimeout)); err != nil {
		return err
	}
	if err := conn.Handshake(); err != nil {
		return err
	}
	theirs, own, err := s.proofs(conn)
	if err != nil {
		return err
	}
	if err := expect(conn, theirs); err != nil {
		// A proof of zeros tells the caller what is wrong, and nothing else.
		_, _ = conn.Write(make([]byte, len(own)))
		return err
	}
	if _, err := conn.Write(own); err != nil {
		return err
	}
	request := &store.ManifestRequest{}
	if err := receive(conn, request); err != nil {
		return err
	}
	response := answer(peerID(conn), request)
	if err := conn.SetDeadline(time.Now().Add(ioTimeout)); err != nil {
		return err
	}
	_, err = protodelim.MarshalTo(conn, response)
	return err
}

func expect(conn io.Reader, proof []byte) error {
	got := make([]byte, len(proof))
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	}
	if !hmac.Equal(got, proof) {
		return ErrWrongSecret
	}
	return nil
}

func receive(conn io.Reader, message proto.Message) error {
	return protodelim.UnmarshalOptions{MaxSize: maxMessageBytes}.UnmarshalFrom(bufio.NewReader(conn), message)
}

func peerID(conn *tls.Conn) string {
	return pki.NodeID(conn.ConnectionState().PeerCertificates[0])
}
