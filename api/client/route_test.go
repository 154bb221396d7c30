package client_test

import (
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/refuse"
)

var notUp = refuse.With(api.ReasonNoCoordinator, "not up")

// awaitDescribed waits until the node has been asked to describe itself so many more times.
func (f *fake) awaitDescribed(times int) {
	f.change(func() { f.described = 0 })
	shared.Eventually("the client to try again", func() (asked bool) {
		f.change(func() { asked = f.described >= times })
		return asked
	})
}

func TestClientForgetsAForeignNodeBehindATunnel(t *testing.T) {
	t.Parallel()
	for name, makeForeign := range map[string]func(*fake){
		"another cluster":  func(f *fake) { f.description.Header.ClusterId = "other" },
		"another contract": func(f *fake) { f.description.Contract = "ruche.v2" },
		"a refusal":        func(f *fake) { f.refusal = refuse.With(api.ReasonUnauthenticated, "who are you") },
	} {
		t.Run(name, func(t *testing.T) {
			tunnel, foreign := startFake(t, hangUp, written(5)), startFake(t, written(5))
			foreign.change(func() { makeForeign(foreign) })
			tunnel.advertise(foreign, 1)
			c := tunnel.connect(t, client.Config{Token: "secret"})

			tunnel.change(func() { tunnel.refusal = notUp })
			put := inBackground(func() error {
				_, err := c.Put(t.Context(), create("k"))
				return err
			})
			tunnel.awaitDescribed(3)
			tunnel.change(func() { tunnel.refusal = nil })
			check(t, await(t, put))
			if got := c.Endpoints(); !slices.Equal(got, []string{tunnel.url}) {
				t.Errorf("the endpoints are %v", got)
			}
			foreign.change(func() {
				if foreign.tokens > 0 {
					t.Error("the foreign node was sent the token")
				}
			})

			// The address may be a node's once the list has changed.
			tunnel.advertise(foreign, 2)
			tunnel.change(func() { tunnel.script = script{hangUp, written(5)} })
			_, err := c.Put(t.Context(), create("k"))
			check(t, err)
			if got := c.Endpoints(); len(got) != 2 {
				t.Errorf("the endpoints are %v", got)
			}
		})
	}
}

func TestClientReportsARestoreAtAnotherNodesAddress(t *testing.T) {
	lost, restored := startFake(t, hangUp), startFake(t)
	lost.change(func() {
		lost.description.Endpoints = []*api.Endpoint{{Node: "n1", Url: lost.url}, {Node: "n2", Url: restored.url}}
	})
	c := lost.connect(t, client.Config{})
	lost.change(func() { lost.refusal = notUp })
	restored.change(func() { restored.description.Header.ClusterId = "restored" })
	_, err := c.Get(t.Context(), &api.GetRequest{Key: "k"})
	wantRefusal(t, err, api.ReasonClusterChanged, notApplied)
}

func TestConnectWaitsForANode(t *testing.T) {
	t.Parallel()
	node := startFake(t)
	node.change(func() { node.refusal = notUp })
	_, err := client.Connect(t.Context(), client.Config{Endpoints: []string{node.url}, Timeout: 1})
	wantRefusal(t, err, api.ReasonNoCoordinator, notApplied)
	if !strings.Contains(err.Error(), "not up") {
		t.Errorf("%q does not give the cause", err)
	}

	connected := inBackground(func() error {
		c, err := client.Connect(t.Context(), client.Config{Endpoints: []string{node.url}})
		if err == nil {
			c.Close()
		}
		return err
	})
	node.awaitDescribed(2)
	node.change(func() { node.refusal = nil })
	check(t, await(t, connected))
}

func TestConnectDialsInParallel(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer silent.Close()
	slow := startFake(t)
	slow.mu.Lock()
	release := make(chan struct{})
	go func() {
		defer close(release)
		conn, err := silent.Accept()
		slow.mu.Unlock()
		if err == nil {
			t.Cleanup(func() { _ = conn.Close() })
		}
	}()
	// The first endpoint answers only once the second has been dialled. One by one, its only try would run out first.
	c, err := client.Connect(t.Context(), client.Config{Endpoints: []string{slow.url, silent.Addr().String()}, Timeout: 1})
	await(t, release)
	check(t, err)
	c.Close()
}
