package api

import "errors"

// The reasons that an [Error] can give. A later release may add more.
const (
	// The request is malformed, or names something impossible.
	ReasonInvalid = "INVALID"
	// The request or one of its parts is over a limit.
	ReasonTooLarge = "TOO_LARGE"
	// There is no such operation.
	ReasonUnavailableOperation = "UNAVAILABLE_OPERATION"
	// The token is missing, unknown or revoked.
	ReasonUnauthenticated = "UNAUTHENTICATED"
	// The caller has no grant for this.
	ReasonForbidden = "FORBIDDEN"
	// The delivery is addressed to another agent.
	ReasonNotRecipient = "NOT_RECIPIENT"
	// The thing does not exist, or the caller may not see it.
	ReasonNotFound = "NOT_FOUND"
	// A recipient does not exist, or a group is empty. Nothing was sent.
	ReasonUnknownRecipient = "UNKNOWN_RECIPIENT"
	// The name is taken.
	ReasonAlreadyExists = "ALREADY_EXISTS"
	// The work, conflict or request has already ended in another way.
	ReasonAlreadyFinished = "ALREADY_FINISHED"
	// The write lost a compare-and-swap.
	ReasonConflict = "CONFLICT"
	// The idempotency key or call was first used with other content.
	ReasonKeyReused = "KEY_REUSED"
	// The agent already has a lease.
	ReasonLeaseHeld = "LEASE_HELD"
	// Another claim overlaps a resource.
	ReasonClaimHeld = "CLAIM_HELD"
	// The lease has ended.
	ReasonLeaseExpired = "LEASE_EXPIRED"
	// The fence has ended, or is not the caller's.
	ReasonStaleFence = "STALE_FENCE"
	// A later epoch has begun.
	ReasonStaleEpoch = "STALE_EPOCH"
	// This is not the cluster that the request names.
	ReasonClusterChanged = "CLUSTER_CHANGED"
	// The events asked for have been dropped.
	ReasonCompacted = "COMPACTED"
	// The change to the cluster would risk its quorum or strand a node.
	ReasonUnsafeChange = "UNSAFE_CHANGE"
	// A quota is used up.
	ReasonQuotaExceeded = "QUOTA_EXCEEDED"
	// The node has too much to do, or the disks are nearly full. Try again later.
	ReasonOverloaded = "OVERLOADED"
	// No coordinator could be reached. Try again.
	ReasonNoCoordinator = "NO_COORDINATOR"
	// The command may or may not have applied. Send it again with the same key or call.
	ReasonOutcomeUnknown = "OUTCOME_UNKNOWN"
	// The caller cancelled the call before it had any effect.
	ReasonCallCancelled = "CALL_CANCELLED"
	// The call's record, if it had one, is gone. This attempt was not applied.
	ReasonCallForgotten = "CALL_FORGOTTEN"
)

// Error returns "REASON: what happened; what to do".
func (x *Error) Error() string {
	return x.GetReason() + ": " + x.GetMessage()
}

// ReasonOf returns the reason of the first [Error] in err's chain, or "" if there is none.
func ReasonOf(err error) string {
	var refusal *Error
	errors.As(err, &refusal)
	return refusal.GetReason()
}
