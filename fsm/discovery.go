package fsm

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// features lists the features that Describe reports. Never remove a name.
var features = []string{
	"swarms", "grants", "authority-requests", "leases", "detached-leases", "messages", "groups", "work",
	"compare-and-swap", "conflicts", "commit", "watch", "idempotency-keys", "call-replay", "pipeline",
	"queues", "retries", "dependencies", "cancellation", "jobs", "claims", "enrolment", "token-rotation", "backup",
	"workloads", "scratch-swarms", "proposals", "sign-ins",
}

// level2Features work once the cluster is at feature level 2.
var level2Features = []string{
	"job-submissions", "requeue-states", "preempt", "purge", "swarm-removal", "swarm-limits", "agent-removal",
	"ephemeral-agents", "discard-on-conflict", "ordered-claims", "calendar-time", "recoverable-outcomes",
	"crash-isolation", "path-options", "retire", "list-as-counted",
	"task-trees", "memos", "flow-control", "budgets", "schedules", "take-queues",
	"history", "attachments", "output", "tracing",
}

var callerNames = map[callerKind]string{
	anyone: "anyone", anyToken: "any token", agentOnly: "agent", operatorOnly: "operator", enrolmentOnly: "enrolment token",
	codeOnly: "sign-in code",
}

// shownOperations holds the operations of each feature level. It is built once, since every client asks for it when it
// connects.
var shownOperations [store.Level + 1][]*api.Operation

var schemaDigest = digestSchema()

func (t *tx) describe(*api.DescribeRequest) (*api.DescribeResponse, *api.Error) {
	response := &api.DescribeResponse{
		Contract:     api.Contract,
		Features:     features,
		Operations:   shownOperations[min(t.root.Level, store.Level)],
		SchemaDigest: schemaDigest,
		Limits:       showLimits(t.root.Limits),
		CaRotations:  confirmedRotations(t.root.Authority),
		Authentication: "Every operation but Describe needs Authorization: Bearer TOKEN. The token alone says who is " +
			"calling. This document grants nothing, and RequestAuthority only waits for an operator.",
		Delivery: "A message makes one delivery for each recipient, and only that recipient moves its state and its " +
			"cursor. Work is offered until it is finished or its attempts are used up: its effects happen at least " +
			"once, and its completion is recorded once.",
		Replay: "Resend a command with the same meta.idempotencyKey or meta.call to get its original result. After " +
			"OUTCOME_UNKNOWN or a lost reply, only that tells whether it applied. Renewals are never replayed.",
		Unavailable: "An operation that is not listed here gets UNAVAILABLE_OPERATION and changes nothing.",
	}
	if t.root.Level >= 2 {
		response.Features = slices.Concat(features, level2Features)
	}
	for _, node := range t.Nodes() {
		response.Endpoints = append(response.Endpoints, &api.Endpoint{Node: node.Name, Url: node.Url})
	}
	return response, nil
}

func showOperation(method protoreflect.MethodDescriptor) *api.Operation {
	shown := &api.Operation{Name: string(method.Name()), Path: wire.Path(method), Kind: "stream", Caller: callerNames[anyToken]}
	op := operations[shown.Name]
	if op == nil {
		// A stream is not in the table of operations. Each call inside it is checked separately.
		shown.OpenToSignIn = true
		return shown
	}
	shown.Caller, shown.NeedsLease, shown.OpenToSignIn = callerNames[op.caller], op.needsLease, op.isOpenToSignIn()
	if !op.read {
		shown.Kind = "command"
	} else if !method.IsStreamingServer() {
		shown.Kind = "read"
	}
	if op.action != api.Action_ACTION_UNSPECIFIED {
		shown.Action = actionName(op.action)
	}
	return shown
}

func digestSchema() string {
	var files []protoreflect.FileDescriptor
	protoregistry.GlobalFiles.RangeFilesByPackage(api.Contract, func(file protoreflect.FileDescriptor) bool {
		files = append(files, file)
		return true
	})
	slices.SortFunc(files, func(a, b protoreflect.FileDescriptor) int { return strings.Compare(a.Path(), b.Path()) })
	hash := sha256.New()
	for _, file := range files {
		hash.Write(encode(protodesc.ToFileDescriptorProto(file)))
	}
	return "sha256:" + hex.EncodeToString(hash.Sum(nil))
}
