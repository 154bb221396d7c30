package transport_test

import (
	"errors"
	"net"
	"net/http"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/transport"
)

// A client that kept its connection through a load balancer would ask this node again until its timeout.
func TestAWaitingNodeClosesTheConnectionOfACallThatItRefuses(t *testing.T) {
	key, keyErr := pki.NewKey()
	clients, clientsErr := net.Listen("tcp", "127.0.0.1:0")
	peers, peersErr := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(keyErr, clientsErr, peersErr); err != nil {
		t.Fatal(err)
	}
	config := transport.Config{Clients: clients, URL: "http://" + clients.Addr().String(), Logger: hclog.NewNullLogger()}
	go func() {
		_ = transport.ServeWaiting(t.Context(), config, transport.Waiting{Socket: peers, Key: key, Cause: errors.New("it was removed")})
	}()

	res, err := http.Post(config.URL+"/ruche.v1.CoordinatorService/Describe", "application/json", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusServiceUnavailable || !res.Close {
		t.Errorf("the status is %d, and the connection closes: %v", res.StatusCode, res.Close)
	}
}
