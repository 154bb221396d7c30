// Package rpcerror carries a refusal across gRPC and HTTP. It maps reasons to codes, and makes no refusal itself.
package rpcerror

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
)

var codes = map[string]connect.Code{
	api.ReasonInvalid:              connect.CodeInvalidArgument,
	api.ReasonTooLarge:             connect.CodeInvalidArgument,
	api.ReasonKeyReused:            connect.CodeInvalidArgument,
	api.ReasonUnavailableOperation: connect.CodeUnimplemented,
	api.ReasonUnauthenticated:      connect.CodeUnauthenticated,
	api.ReasonForbidden:            connect.CodePermissionDenied,
	api.ReasonNotRecipient:         connect.CodePermissionDenied,
	api.ReasonNotFound:             connect.CodeNotFound,
	api.ReasonUnknownRecipient:     connect.CodeNotFound,
	api.ReasonAlreadyExists:        connect.CodeAlreadyExists,
	api.ReasonClaimHeld:            connect.CodeAborted,
	api.ReasonLeaseHeld:            connect.CodeAborted,
	api.ReasonConflict:             connect.CodeAborted,
	api.ReasonCallCancelled:        connect.CodeCanceled,
	api.ReasonCompacted:            connect.CodeOutOfRange,
	api.ReasonQuotaExceeded:        connect.CodeResourceExhausted,
	api.ReasonOverloaded:           connect.CodeResourceExhausted,
	api.ReasonNoCoordinator:        connect.CodeUnavailable,
	// Proxies retry "unavailable", which could apply a command without a key twice.
	api.ReasonOutcomeUnknown: connect.CodeUnknown,
}

// Wrap gives a refusal its code, its detail and its headers.
func Wrap(refusal *api.Error) *connect.Error {
	code := cmp.Or(codes[refusal.GetReason()], connect.CodeFailedPrecondition)
	return WrapAs(code, refusal)
}

// WrapAs is Wrap with a code other than the reason's own.
func WrapAs(code connect.Code, refusal *api.Error) *connect.Error {
	err := connect.NewError(code, refusal)
	if detail, bad := connect.NewErrorDetail(refusal); bad == nil {
		err.AddDetail(detail)
	}
	err.Meta().Set("Ruche-Reason", refusal.GetReason())
	err.Meta().Set("Ruche-Applied", strings.ToLower(strings.TrimPrefix(refusal.GetApplied().String(), "APPLIED_")))
	return err
}

// FitTrailer drops conflicts from the end of a refusal until it fits in a gRPC
// trailer. Many clients take only 8 KiB there, and past that lose the reason too.
func FitTrailer(refusal *api.Error) {
	// The detail is sent in base64, beside two more copies of the message.
	const maxBytes = 3 << 10
	all, bytes := len(refusal.Conflicts), len(refusal.Message)
	for i, conflict := range refusal.Conflicts {
		bytes += proto.Size(conflict)
		if bytes > maxBytes && i > 0 {
			refusal.Conflicts = refusal.Conflicts[:i]
			refusal.Message += fmt.Sprintf(" (%d of %d conflicts are attached; ListConflicts has them all)", i, all)
			return
		}
	}
}

// Unwrap returns the refusal that a server sent, or nil if err is something else.
func Unwrap(err error) *api.Error {
	var failed *connect.Error
	if !errors.As(err, &failed) {
		return nil
	}
	for _, detail := range failed.Details() {
		value, _ := detail.Value()
		if refusal, ok := value.(*api.Error); ok {
			return refusal
		}
	}
	return nil
}
