package client_test

import (
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/pki"
)

func TestConnectWaitsOutAPlaceholderCertificateButNotAnotherClusters(t *testing.T) {
	t.Parallel()
	placeholder, placeholderErr := pki.NewPlaceholderCA()
	own, ownErr := pki.NewCA("own")
	other, otherErr := pki.NewCA("other")
	check(t, errors.Join(placeholderErr, ownErr, otherErr))

	var handshakes atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("the client sent a request to a server that it does not trust")
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Listener = tls.NewListener(server.Listener, &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if handshakes.Add(1) < 3 {
			return placeholder.ServerCertificates()(hello)
		}
		return other.ServerCertificates()(hello)
	}})
	server.Start()
	defer server.Close()

	_, err := client.Connect(t.Context(), client.Config{
		Endpoints: []string{"https://" + server.Listener.Addr().String()}, CA: own.PEM(), Timeout: waitTimeout,
	})
	wantText(t, err, "unknown authority")
	if count := handshakes.Load(); count != 3 {
		t.Errorf("the client gave up after %d handshakes", count)
	}
}
