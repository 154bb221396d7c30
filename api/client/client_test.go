package client_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

func TestConnectChecksTheContract(t *testing.T) {
	for want, edit := range map[string]func(*api.DescribeResponse){
		"ruche.v2":    func(d *api.DescribeResponse) { d.Contract = "ruche.v2" },
		"call-replay": func(d *api.DescribeResponse) { d.Features = []string{"pipeline"} },
	} {
		node := startFake(t)
		node.change(func() { edit(node.description) })
		_, err := client.Connect(t.Context(), client.Config{Endpoints: []string{node.url}})
		wantRefusal(t, err, api.ReasonUnavailableOperation, notApplied)
		if !strings.Contains(err.Error(), want) {
			t.Errorf("%q does not name %s", err, want)
		}
	}
}

func TestConnectRefusesABadConfig(t *testing.T) {
	node := []string{startFake(t).url}
	for want, config := range map[string]client.Config{
		"not a URL":     {Endpoints: []string{"ftp://127.0.0.1"}},
		"copy it again": {Endpoints: node, Token: "ruche_a\nb"},
		"no PEM":        {Endpoints: node, CA: []byte("junk")},
	} {
		if _, err := client.Connect(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestClientStaysWithItsCluster(t *testing.T) {
	node := startFake(t, hangUp, written(5))
	c := node.connect(t, client.Config{})
	node.change(func() { node.description.Header.ClusterId = "restored" })
	_, err := c.Put(t.Context(), create("k"))
	wantRefusal(t, err, api.ReasonOutcomeUnknown, unknown)
	_, err = c.Put(t.Context(), create("k"))
	wantRefusal(t, err, api.ReasonClusterChanged, notApplied)
	if received := node.received(); len(received) != 1 {
		t.Errorf("the restored cluster was sent %d calls", len(received)-1)
	}
}

func TestCloseEndsCallsAndConnections(t *testing.T) {
	node := startFake(t, nil)
	c := node.connect(t, client.Config{})
	put := func() error {
		_, err := c.Put(t.Context(), create("k"))
		return err
	}
	inFlight := inBackground(put)
	await(t, node.arrived)
	c.Close()
	err := await(t, inFlight)
	wantRefusal(t, err, api.ReasonOutcomeUnknown, unknown)
	if !errors.Is(err, client.ErrClosed) {
		t.Errorf("%v is not ErrClosed", err)
	}
	if err := put(); !errors.Is(err, client.ErrClosed) || api.ReasonOf(err) != "" {
		t.Errorf("a call after Close got %v", err)
	}
	await(t, node.closed)
}
