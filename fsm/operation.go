package fsm

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// allOperations is the one table of operations. Routes, the pipeline, forwarding and
// discovery all derive from it and from the services in the .proto files.
func allOperations() []*operation {
	return []*operation{
		read((*tx).describe, rule{caller: anyone}),
		read((*tx).getCaller, rule{clusterWide: true}),
		read((*tx).listAgents, rule{}),
		read((*tx).getWorkload, rule{}),
		command((*tx).enrol, rule{caller: enrolmentOnly}),
		command((*tx).retireSelf, rule{caller: agentOnly, level: 2}),
		command((*tx).requestAuthority, rule{caller: agentOnly}),
		read((*tx).listAuthorityRequests, rule{}),

		command((*tx).openLease, rule{
			caller: agentOnly, defaults: on(leaseDefaults), complete: then((*tx).stillLeased),
			budget: largeBudget, ifTooLarge: "take over without inherit",
		}),
		command((*tx).renewLease, rule{caller: agentOnly, needsLease: true, renewal: true}),
		command((*tx).closeLease, rule{caller: agentOnly, needsLease: true}),
		read((*tx).listLeases, rule{}),

		command((*tx).send, rule{action: actionSend, defaults: on(sendDefaults)}),
		command((*tx).fetch, rule{caller: agentOnly, defaults: on(fetchDefaults), complete: then((*tx).completeFetch)}),
		command((*tx).mark, rule{caller: agentOnly}),
		command((*tx).advanceCursor, rule{caller: agentOnly}),
		read((*tx).getMessage, rule{}),
		read((*tx).listDeliveries, rule{}),
		command((*tx).take, rule{
			caller: agentOnly, action: actionTake, defaults: on(takeDefaults), complete: then((*tx).completeTake),
		}),
		command((*tx).finish, rule{caller: agentOnly, keepsLosers: true}),
		command((*tx).progress, rule{caller: agentOnly}),
		command((*tx).decline, rule{caller: agentOnly}),
		command((*tx).cancel, rule{console: true}),
		command((*tx).requeue, rule{console: true}),

		command((*tx).preempt, rule{level: 2, action: actionReview, console: true}),
		command((*tx).purge, rule{level: 2}),
		command((*tx).closeJob, rule{level: 2}),
		read((*tx).getJob, rule{}),
		read((*tx).listJobs, rule{}),
		read((*tx).listResults, rule{}),
		read((*tx).listQueues, rule{action: actionRead}),

		command((*tx).claim, rule{
			caller: agentOnly, action: actionClaim, defaults: on(claimDefaults), complete: then((*tx).stillClaimed),
		}),
		command((*tx).release, rule{caller: agentOnly}),
		read((*tx).listClaims, rule{}),

		read((*tx).get, rule{action: actionRead}),
		read((*tx).listKeys, rule{action: actionRead}),
		command((*tx).put, rule{action: actionWrite, keepsLosers: true}),
		command((*tx).delete, rule{action: actionWrite, keepsLosers: true}),
		read((*tx).listConflicts, rule{}),
		read((*tx).getConflict, rule{}),
		command((*tx).resolveConflict, rule{action: actionReview, console: true}),
		command((*tx).commit, rule{keepsLosers: true, defaults: on(commitDefaults), complete: then((*tx).completeCommit)}),
		read((*tx).getReceipt, rule{}),
		read((*tx).listEvents, rule{}),

		read((*tx).getSummary, rule{action: actionReview}),
		command((*tx).createSignIn, rule{clusterWide: true}),
		command((*tx).signIn, rule{caller: codeOnly, clusterWide: true}),
		command((*tx).signOut, rule{console: true, clusterWide: true}),

		command((*tx).createSwarm, rule{caller: operatorOnly, clusterWide: true}),
		read((*tx).listSwarms, rule{caller: operatorOnly, console: true, clusterWide: true}),
		command((*tx).removeSwarm, rule{caller: operatorOnly, clusterWide: true}),
		read((*tx).planWorkload, rule{caller: operatorOnly, newSwarm: true}),
		command((*tx).applyWorkload, rule{
			caller: operatorOnly, newSwarm: true, budget: largeBudget, ifTooLarge: "apply it with some of its agents first",
		}),
		command((*tx).addAgent, rule{caller: operatorOnly, defaults: on(agentDefaults)}),
		command((*tx).updateAgent, rule{caller: operatorOnly}),
		command((*tx).rotateToken, rule{caller: operatorOnly}),
		command((*tx).revokeAgent, rule{caller: operatorOnly}),
		command((*tx).admitTokens, rule{caller: operatorOnly, level: 2, clusterWide: true}),
		command((*tx).createEnrolment, rule{caller: operatorOnly, defaults: on(enrolmentDefaults)}),
		read((*tx).listEnrolments, rule{caller: operatorOnly}),
		command((*tx).revokeEnrolment, rule{caller: operatorOnly}),
		command((*tx).forceRelease, rule{caller: operatorOnly, console: true}),
		command((*tx).decideAuthority, rule{caller: operatorOnly, console: true}),
		command((*tx).setLimits, rule{caller: operatorOnly, clusterWide: true}),

		command((*tx).createInvite, rule{caller: operatorOnly, defaults: on(inviteDefaults), clusterWide: true}),
		read((*tx).getStatus, rule{caller: operatorOnly, console: true, clusterWide: true}),
		command((*tx).removeNode, rule{caller: operatorOnly, clusterWide: true}),
		read((*tx).transferCoordinator, rule{caller: operatorOnly, clusterWide: true}),
		read((*tx).verifyReplicas, rule{caller: operatorOnly, clusterWide: true}),
		command((*tx).raiseLevel, rule{caller: operatorOnly, clusterWide: true}),
		read((*tx).backup, rule{caller: operatorOnly, clusterWide: true}),
		command((*tx).noteBackup, rule{caller: operatorOnly, clusterWide: true}),
		command((*tx).join, rule{caller: inviteOnly}),
		command((*tx).updateNode, rule{caller: memberOnly}),
		command((*tx).setOperator, rule{caller: memberOnly, clusterWide: true}),
		command((*tx).endClaimWait, rule{caller: memberOnly, level: 2}),
	}
}

// rule is what the common path must know about an operation.
type rule struct {
	caller callerKind
	// level is the feature level that the cluster must have reached.
	level uint32
	// action is the grant that the handler demands on whatever it touches.
	action     api.Action
	needsLease bool
	// renewal is never replayed, since its reply starts a deadline, and has reserved room in queues.
	renewal bool
	// newSwarm lets the request address a swarm that does not exist.
	newSwarm bool
	// clusterWide is about no one swarm, so it works while the swarm that it addresses is being removed.
	clusterWide bool
	// keepsLosers runs the handler even under a dead lease or fence, to keep what it would have written.
	keepsLosers bool
	// console opens a command, or an operator's read, to a sign-in. Other reads are open anyway.
	console bool
	// budget replaces requestBudget, and ifTooLarge the usual advice for a request that is over it.
	budget     int
	ifTooLarge string
	// defaults fills in a request before it is logged, so that a later build replays it alike.
	defaults func(proto.Message)
	// complete adds the bodies that a stored outcome leaves out, or refuses a reply that is no longer true.
	complete func(*tx, proto.Message) *api.Error
}

type callerKind uint8

const (
	anyToken callerKind = iota
	anyone
	agentOnly
	operatorOnly
	inviteOnly
	enrolmentOnly
	memberOnly
	codeOnly
)

type operation struct {
	rule
	name              string
	read              bool
	request, response protoreflect.MessageType
	run               func(*tx, request) (proto.Message, *api.Error)
}

// request is any operation's request.
type request interface {
	proto.Message
	GetMeta() *api.Meta
}

var operations = map[string]*operation{}

// Handlers refer to operations, so it cannot be a plain initialiser.
func init() {
	for _, op := range allOperations() {
		operations[op.name] = op
	}
	for _, method := range wire.Methods() {
		shown := showOperation(method)
		for level := range shownOperations {
			if op := operations[shown.Name]; op == nil || int(op.level) <= level {
				shownOperations[level] = append(shownOperations[level], shown)
			}
		}
	}
}

func command[Req request, Res proto.Message](handler func(*tx, Req) (Res, *api.Error), r rule) *operation {
	var (
		req Req
		res Res
	)
	return &operation{
		rule:     r,
		name:     operationName(req),
		request:  req.ProtoReflect().Type(),
		response: res.ProtoReflect().Type(),
		run:      func(t *tx, message request) (proto.Message, *api.Error) { return handler(t, message.(Req)) },
	}
}

func operationName(req request) string {
	return strings.TrimSuffix(string(req.ProtoReflect().Descriptor().Name()), "Request")
}

func read[Req request, Res proto.Message](handler func(*tx, Req) (Res, *api.Error), r rule) *operation {
	op := command(handler, r)
	op.read = true
	return op
}

func on[Req proto.Message](defaults func(Req)) func(proto.Message) {
	return func(message proto.Message) { defaults(message.(Req)) }
}

func then[Res proto.Message](complete func(*tx, Res) *api.Error) func(*tx, proto.Message) *api.Error {
	return func(t *tx, message proto.Message) *api.Error { return complete(t, message.(Res)) }
}

func (op *operation) decode(payload []byte) (request, error) {
	message := op.request.New().Interface().(request)
	return message, proto.Unmarshal(payload, message)
}

// decode reads a logged command.
func decode(command *store.Command) (*operation, request, error) {
	op := operations[command.GetOperation()]
	if op == nil || op.read {
		return nil, nil, fmt.Errorf("unknown command %q", command.GetOperation())
	}
	message, err := op.decode(command.GetRequest())
	if err != nil {
		return nil, nil, fmt.Errorf("decode %s: %w", op.name, err)
	}
	return op, message, nil
}

// encode cannot fail: every string in the state came through a decoder that checks it.
func encode(message proto.Message) []byte {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	if err != nil {
		panic(fmt.Sprintf("fsm: encode %T: %v", message, err))
	}
	return data
}

// mustDecode reads what encode wrote.
func mustDecode[M proto.Message](data []byte, message M) M {
	if err := proto.Unmarshal(data, message); err != nil {
		panic(fmt.Sprintf("fsm: decode %T: %v", message, err))
	}
	return message
}
