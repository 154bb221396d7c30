package clustersecret

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/store"
)

const sample = "9f2c4e71b0a85d36e4c19a7f53d80b62"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func read(t *testing.T, content string) (string, error) {
	path := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return ReadFile(path)
}

func TestAFileGivesTheSameSecretHoweverItWasSaved(t *testing.T) {
	utf16 := "\xff\xfe" + strings.Join(strings.Split(sample+"\r\n", ""), "\x00") + "\x00"
	for _, content := range []string{sample, sample + "\n", sample + " \r\n\r\n", "\uFEFF" + sample, utf16, sample[:9] + "\r\n" + sample[9:]} {
		if got, err := read(t, content); got != sample || err != nil {
			t.Errorf("%q gave %q, %v", content, got, err)
		}
	}
}

func TestAShortOrGuessableSecretIsRefusedAndNotShown(t *testing.T) {
	for content, want := range map[string]string{
		"\n": "too short", sample[:19] + "    \n": "too short", "\xc3\x28" + sample: "UTF-8", strings.Repeat(sample, 200): "more than",
		strings.Repeat("x", 64): "guess", strings.Repeat("hunter2", 9): "guess", strings.Repeat("0123456789abcdef", 4): "guess",
		"abcdefghijklmnopqrstuvwxyz": "guess", "CHANGE-ME-ruche-cluster-secret": "guess", "$(openssl rand -base64 32)": "guess",
	} {
		_, err := read(t, content)
		if err == nil || !strings.Contains(err.Error(), want) || len(content) > 1 && strings.Contains(err.Error(), content) {
			t.Errorf("%.40q gave %v, want %q", content, err, want)
		}
	}
	for range 2000 {
		random := make([]byte, 16)
		rand.Read(random)
		if _, err := parse([]byte(hex.EncodeToString(random))); err != nil {
			t.Fatalf("the random secret %x was refused: %v", random, err)
		}
	}
}

// listen serves TLS connections as a node with a new key, until the test ends.
func listen(t *testing.T, serve func(conn *tls.Conn, id string)) string {
	key := must(pki.NewKey())
	listener := must(tls.Listen("tcp", "127.0.0.1:0", must(TLSConfig(key))))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			serve(conn.(*tls.Conn), key.NodeID())
			conn.Close()
		}
	}()
	return listener.Addr().String()
}

// echo runs a node that answers with its caller's id. The channel gets the outcome of each connection.
func echo(t *testing.T, secret Secret) (string, <-chan error) {
	outcomes := make(chan error, 4)
	return listen(t, func(conn *tls.Conn, id string) {
		outcomes <- secret.Answer(conn, func(caller string, _ *store.ManifestRequest) *store.ManifestAnswer {
			return &store.ManifestAnswer{Node: &store.Node{Id: id}, Refusal: caller}
		})
	}), outcomes
}

func TestOnlyNodesWithTheSameSecretHearEachOther(t *testing.T) {
	secret, key := must(New(sample)), must(pki.NewKey())
	addr, outcomes := echo(t, secret)
	if answer, err := secret.Ask(t.Context(), addr, key, &store.ManifestRequest{}); answer.GetRefusal() != key.NodeID() || <-outcomes != nil {
		t.Fatalf("got %v, %v", answer, err)
	}
	_, err := must(New(sample+"0")).Ask(t.Context(), addr, key, &store.ManifestRequest{})
	if theirs := <-outcomes; !errors.Is(err, ErrWrongSecret) || !errors.Is(theirs, ErrWrongSecret) {
		t.Errorf("with another secret, the caller got %v and the callee %v", err, theirs)
	}
}

func TestAProofIsGoodForOneSessionAndOneDirection(t *testing.T) {
	secret, key := must(New(sample)), must(pki.NewKey())
	addr, outcomes := echo(t, secret)
	carried := make(chan []byte, 1)
	// A proxy that ends TLS passes each side's bytes on to the other.
	proxy := listen(t, func(caller *tls.Conn, _ string) {
		callee := must(tls.Dial("tcp", addr, must(TLSConfig(key))))
		defer callee.Close()
		go func() { _, _ = io.Copy(caller, callee) }()
		var seen bytes.Buffer
		_, _ = io.Copy(callee, io.TeeReader(caller, &seen))
		carried <- seen.Bytes()
	})
	_, err := secret.Ask(t.Context(), proxy, key, &store.ManifestRequest{})
	if theirs := <-outcomes; !errors.Is(err, ErrWrongSecret) || !errors.Is(theirs, ErrWrongSecret) {
		t.Errorf("through a proxy, the caller got %v and the callee %v", err, theirs)
	}
	if seen := <-carried; len(seen) != len(secret.key) || bytes.Equal(seen, secret.key) || bytes.Contains(seen, []byte(sample)) {
		t.Errorf("the caller sent %x, which is not one proof", seen)
	}

	mirror := listen(t, func(conn *tls.Conn, _ string) { _, _ = io.Copy(conn, conn) })
	if _, err := secret.Ask(t.Context(), mirror, key, &store.ManifestRequest{}); !errors.Is(err, ErrWrongSecret) {
		t.Errorf("the caller took its own proof for the callee's: %v", err)
	}
}

func TestANodeWithNoSecretIsToldFromOneThatIsDown(t *testing.T) {
	addr := listen(t, func(conn *tls.Conn, _ string) { _, _ = conn.Read(make([]byte, 64)) })
	_, err := Secret{}.Ask(t.Context(), addr, must(pki.NewKey()), &store.ManifestRequest{})
	if _, isNetwork := errors.AsType[*net.OpError](err); err == nil || isNetwork || !strings.Contains(err.Error(), "--cluster-secret-file") {
		t.Errorf("got %v", err)
	}
}
