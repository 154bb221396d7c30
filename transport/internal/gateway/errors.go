package gateway

import (
	"cmp"
	"encoding/json"
	"net/http"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/ruchehq/ruche/api"
)

// a2aErrors gives each reason its A2A error. The rest are internal errors, which A2A also uses for overload and outages.
var a2aErrors = map[string]error{
	api.ReasonInvalid:              a2a.ErrInvalidParams,
	api.ReasonTooLarge:             a2a.ErrInvalidParams,
	api.ReasonKeyReused:            a2a.ErrInvalidParams,
	api.ReasonUnknownRecipient:     a2a.ErrInvalidRequest,
	api.ReasonNotFound:             a2a.ErrTaskNotFound,
	api.ReasonAlreadyFinished:      a2a.ErrUnsupportedOperation,
	api.ReasonConflict:             a2a.ErrUnsupportedOperation,
	api.ReasonUnavailableOperation: a2a.ErrUnsupportedOperation,
	api.ReasonUnauthenticated:      a2a.ErrUnauthenticated,
	api.ReasonForbidden:            a2a.ErrUnauthorized,
}

// asA2A returns nil for nil.
func asA2A(refusal *api.Error) error {
	if refusal == nil {
		return nil
	}
	kind := cmp.Or(a2aErrors[refusal.Reason], a2a.ErrInternalError)
	return a2a.NewError(kind, refusal.Error()).WithErrorInfoMeta(map[string]string{"rucheReason": refusal.Reason})
}

// reasonNotJSON is the gateway's own reason for a body that it cannot parse.
const reasonNotJSON = "NOT_JSON"

// httpError is how a request is refused before it has been read as JSON-RPC.
type httpError struct {
	status, code int
}

var httpErrors = map[string]httpError{
	reasonNotJSON:                  {http.StatusOK, -32700},
	api.ReasonInvalid:              {http.StatusBadRequest, -32600},
	api.ReasonTooLarge:             {http.StatusRequestEntityTooLarge, -32600},
	api.ReasonNotFound:             {http.StatusNotFound, -32600},
	api.ReasonUnauthenticated:      {http.StatusUnauthorized, -31401},
	api.ReasonForbidden:            {http.StatusForbidden, -31403},
	api.ReasonUnavailableOperation: {http.StatusNotImplemented, -32004},
	api.ReasonOverloaded:           {http.StatusTooManyRequests, -32603},
}

func writeRefusal(w http.ResponseWriter, refusal *api.Error) {
	how := cmp.Or(httpErrors[refusal.Reason], httpError{http.StatusServiceUnavailable, -32603})
	if refusal.Reason == api.ReasonUnauthenticated {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	if isTransient(refusal) {
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Set("Content-Type", typeJSON)
	w.WriteHeader(how.status)
	// This fails only if the caller has gone.
	_ = json.NewEncoder(w).Encode(map[string]any{
		"jsonrpc": "2.0", "id": nil, "error": map[string]any{"code": how.code, "message": refusal.Error()},
	})
}
