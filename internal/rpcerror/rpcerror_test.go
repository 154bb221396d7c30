package rpcerror_test

import (
	"errors"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/rpcerror"
)

func TestUnknownOutcomeHasACodeThatProxiesDoNotRetry(t *testing.T) {
	refusal := refuse.Unknown("the reply was lost")
	err := rpcerror.Wrap(refusal)
	if err.Code() != connect.CodeUnknown || err.Meta().Get("Ruche-Applied") != "unknown" || !proto.Equal(rpcerror.Unwrap(err), refusal) {
		t.Errorf("got %v with %v", err, err.Meta())
	}
}

func TestOtherErrorsAreNoRefusals(t *testing.T) {
	broken := errors.New("broken")
	for _, err := range []error{nil, broken, connect.NewError(connect.CodeUnavailable, broken)} {
		if refusal := rpcerror.Unwrap(err); refusal != nil {
			t.Errorf("%v became %v", err, refusal)
		}
	}
}
