// Package refuse builds the typed errors that every layer returns. It has no state, and decides no refusal itself.
package refuse

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/ruchehq/ruche/api"
)

// With reports a request that took no effect. The message says what happened,
// then what to do.
func With(reason, format string, args ...any) *api.Error {
	// Protobuf strings must be valid, and a cause may quote bytes that are not.
	message := strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD")
	return &api.Error{Reason: reason, Message: message, Applied: api.Applied_APPLIED_NO}
}

// Invalid reports a request that can never succeed as written.
func Invalid(format string, args ...any) *api.Error {
	return With(api.ReasonInvalid, format, args...)
}

// Unknown reports a command that may or may not have applied.
func Unknown(cause string) *api.Error {
	err := With(api.ReasonOutcomeUnknown,
		"%s, so the command may or may not have applied; send it again with the same idempotency key or call", cause)
	err.Applied = api.Applied_APPLIED_UNKNOWN
	return err
}

// Cancelled reports a call that was dropped before it ran, because its caller had gone.
func Cancelled() *api.Error {
	return With(api.ReasonCallCancelled, "the caller stopped waiting, and nothing was done")
}

// Quote makes a caller's text safe and short enough to repeat in a message.
func Quote(text string) string {
	const maxBytes = 100
	if len(text) > maxBytes {
		return strconv.Quote(strings.ToValidUTF8(text[:maxBytes], "")) + "…"
	}
	return strconv.Quote(text)
}
