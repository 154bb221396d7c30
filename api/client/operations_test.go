package client_test

import (
	"reflect"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

// The methods' generator tells commands from reads by their names, so this checks it against a node's own list.
func TestEveryCommandButARenewalIsSentWithACallID(t *testing.T) {
	_, token := newAgent(shared)
	contract, err := shared.Connect(token).Describe(t.Context(), &api.DescribeRequest{})
	check(t, err)
	node := startFake(t, refused(api.ReasonForbidden, 5))
	c := reflect.ValueOf(node.connect(t, client.Config{}))
	for _, op := range contract.Operations {
		if op.Kind == "stream" || op.Name == "SignIn" || op.Name == "SignOut" {
			continue
		}
		method := c.MethodByName(op.Name)
		if !method.IsValid() {
			t.Fatalf("%s has no method", op.Name)
		}
		request := reflect.New(method.Type().In(1).Elem())
		err, _ := method.Call([]reflect.Value{reflect.ValueOf(t.Context()), request})[1].Interface().(error)
		wantRefusal(t, err, api.ReasonForbidden, notApplied)
		received := node.received()
		got, want := received[len(received)-1].Call != nil, op.Kind == "command" && op.Name != "RenewLease"
		if got != want {
			t.Errorf("%s is a %s; sent with a call id: %v, want %v", op.Name, op.Kind, got, want)
		}
	}
}
