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
		read((*tx).describe, spec{caller: anyone}),
		read((*tx).getCaller, spec{clusterWide: true}),
		read((*tx).listAgents, spec{}),
		read((*tx).getWorkload, spec{}),
		command((*tx).enrol, spec{caller: enrolmentOnly}),
		command((*tx).retireSelf, spec{caller: agentOnly, level: 2}),
		command((*tx).requestAuthority, spec{caller: agentOnly}),
		read((*tx).listAuthorityRequests, spec{}),

		command((*tx).openLease, spec{
			caller: agentOnly, defaults: withRequest(leaseDefaults), complete: withResponse((*tx).completeOpenLease),
			budget: largeBudget, ifTooLarge: "take over without inherit",
		}),
		command((*tx).renewLease, spec{caller: agentOnly, needsLease: true, renewal: true}),
		command((*tx).closeLease, spec{caller: agentOnly, needsLease: true}),
		read((*tx).listLeases, spec{}),

		command((*tx).send, spec{action: actionSend, defaults: withRequest(sendDefaults)}),
		command((*tx).fetch, spec{caller: agentOnly, defaults: withRequest(fetchDefaults), complete: withResponse((*tx).completeFetch)}),
		command((*tx).mark, spec{caller: agentOnly}),
		command((*tx).advanceCursor, spec{caller: agentOnly}),
		read((*tx).getMessage, spec{}),
		read((*tx).listDeliveries, spec{}),
		command((*tx).take, spec{
			caller: agentOnly, action: actionTake, defaults: withRequest(takeDefaults), complete: withResponse((*tx).completeTake),
		}),
		command((*tx).finish, spec{caller: agentOnly, recordsConflicts: true}),
		command((*tx).progress, spec{caller: agentOnly, recordsConflicts: true}),
		command((*tx).decline, spec{caller: agentOnly}),
		command((*tx).cancel, spec{console: true}),
		command((*tx).requeue, spec{console: true}),

		command((*tx).preempt, spec{level: 2, action: actionReview, console: true}),
		command((*tx).purge, spec{level: 2}),
		command((*tx).closeJob, spec{level: 2}),
		command((*tx).setJob, spec{level: 2, console: true}),
		read((*tx).getJob, spec{}),
		read((*tx).listJobs, spec{}),
		read((*tx).listResults, spec{}),
		read((*tx).listQueues, spec{action: actionRead}),
		read((*tx).listInputs, spec{level: 2}),
		read((*tx).listChildren, spec{level: 2}),
		read((*tx).listMemos, spec{level: 2}),

		read((*tx).searchMessages, spec{level: 2, slow: true}),
		read((*tx).searchWrites, spec{level: 2, action: actionRead, slow: true}),
		command((*tx).appendOutput, spec{level: 2, caller: agentOnly}),
		read((*tx).readOutput, spec{level: 2}),
		command((*tx).uploadAttachment, spec{level: 2}),
		command((*tx).cancelUpload, spec{level: 2}),
		read((*tx).readAttachment, spec{level: 2, slow: true}),

		read((*tx).getA2ATask, spec{level: 2, forGateway: true}),
		read((*tx).listA2ATasks, spec{level: 2, forGateway: true, slow: true}),
		command((*tx).answerA2ATask, spec{level: 2, forGateway: true}),

		command((*tx).setQueue, spec{level: 2, action: actionReview}),
		command((*tx).setThrottle, spec{level: 2, action: actionReview}),
		command((*tx).removeThrottle, spec{level: 2, action: actionReview}),
		read((*tx).listThrottles, spec{level: 2}),
		command((*tx).coolDown, spec{level: 2, action: actionTake}),
		command((*tx).setSchedule, spec{level: 2, action: actionReview, defaults: withRequest(scheduleDefaults)}),
		command((*tx).pauseSchedule, spec{level: 2, action: actionReview}),
		command((*tx).removeSchedule, spec{level: 2, action: actionReview}),
		read((*tx).listSchedules, spec{level: 2}),

		command((*tx).claim, spec{
			caller: agentOnly, action: actionClaim, defaults: withRequest(claimDefaults), complete: withResponse((*tx).completeClaim),
		}),
		command((*tx).release, spec{caller: agentOnly}),
		read((*tx).listClaims, spec{}),

		read((*tx).get, spec{action: actionRead}),
		read((*tx).listKeys, spec{action: actionRead}),
		command((*tx).put, spec{action: actionWrite, recordsConflicts: true}),
		command((*tx).delete, spec{action: actionWrite, recordsConflicts: true}),
		read((*tx).listConflicts, spec{}),
		read((*tx).getConflict, spec{}),
		command((*tx).resolveConflict, spec{action: actionReview, console: true}),
		command((*tx).commit, spec{
			recordsConflicts: true, defaults: withRequest(commitDefaults), complete: withResponse((*tx).completeCommit),
		}),
		read((*tx).getReceipt, spec{}),
		read((*tx).listEvents, spec{}),

		read((*tx).getSummary, spec{action: actionReview}),
		command((*tx).createSignIn, spec{clusterWide: true}),
		command((*tx).signIn, spec{caller: codeOnly, clusterWide: true}),
		command((*tx).signOut, spec{console: true, clusterWide: true}),

		command((*tx).createSwarm, spec{caller: operatorOnly, clusterWide: true}),
		read((*tx).listSwarms, spec{caller: operatorOnly, console: true, clusterWide: true}),
		command((*tx).removeSwarm, spec{caller: operatorOnly, clusterWide: true}),
		read((*tx).planWorkload, spec{caller: operatorOnly, newSwarm: true}),
		command((*tx).applyWorkload, spec{
			caller: operatorOnly, newSwarm: true, budget: largeBudget, ifTooLarge: "apply it with some of its agents first",
			defaults: withRequest(workloadDefaults),
		}),
		command((*tx).addAgent, spec{caller: operatorOnly, defaults: withRequest(agentDefaults)}),
		command((*tx).updateAgent, spec{caller: operatorOnly}),
		command((*tx).rotateToken, spec{caller: operatorOnly}),
		command((*tx).revokeAgent, spec{caller: operatorOnly}),
		command((*tx).admitTokens, spec{caller: operatorOnly, level: 2, clusterWide: true}),
		command((*tx).createEnrolment, spec{caller: operatorOnly, defaults: withRequest(enrolmentDefaults)}),
		read((*tx).listEnrolments, spec{caller: operatorOnly}),
		command((*tx).revokeEnrolment, spec{caller: operatorOnly}),
		command((*tx).forceRelease, spec{caller: operatorOnly, console: true}),
		command((*tx).decideAuthority, spec{caller: operatorOnly, console: true}),
		command((*tx).setLimits, spec{caller: operatorOnly, clusterWide: true}),

		command((*tx).createInvite, spec{caller: operatorOnly, defaults: withRequest(inviteDefaults), clusterWide: true}),
		read((*tx).getStatus, spec{caller: operatorOnly, console: true, clusterWide: true}),
		command((*tx).removeNode, spec{caller: operatorOnly, clusterWide: true}),
		read((*tx).transferCoordinator, spec{caller: operatorOnly, clusterWide: true}),
		read((*tx).verifyReplicas, spec{caller: operatorOnly, clusterWide: true}),
		command((*tx).raiseLevel, spec{caller: operatorOnly, clusterWide: true}),
		command((*tx).rotateCA, spec{caller: operatorOnly, level: 2, clusterWide: true}),
		read((*tx).backup, spec{caller: operatorOnly, clusterWide: true}),
		command((*tx).noteBackup, spec{caller: operatorOnly, clusterWide: true}),
		command((*tx).join, spec{caller: inviteOnly}),
		command((*tx).admitNode, spec{caller: memberOnly, level: 2, clusterWide: true}),
		command((*tx).updateNode, spec{caller: memberOnly}),
		command((*tx).setOperator, spec{caller: memberOnly, clusterWide: true}),
		command((*tx).advanceCARotation, spec{caller: memberOnly, level: 2, clusterWide: true}),
		command((*tx).endClaimWait, spec{caller: memberOnly, level: 2}),
		command((*tx).planSchedule, spec{caller: memberOnly, level: 2, clusterWide: true}),
	}
}

// spec is what the code shared by all operations must know about one of them.
type spec struct {
	caller callerKind
	// level is the feature level that the cluster must have reached.
	level uint32
	// action is the grant that the handler requires on whatever it touches.
	action     api.Action
	needsLease bool
	// renewal marks a lease renewal. It is never replayed, since its reply starts a new deadline, and queues reserve
	// room for it.
	renewal bool
	// newSwarm lets the request address a swarm that does not exist.
	newSwarm bool
	// clusterWide marks an operation that belongs to no swarm, so it works even while the addressed swarm is being removed.
	clusterWide bool
	// recordsConflicts runs the handler even if the lease or a fence has ended, so that its writes are kept as conflicts,
	// and its usage is counted.
	recordsConflicts bool
	// console allows a sign-in to call a command, or a read that is only for operators. Other reads are always allowed.
	console bool
	// forGateway marks an operation that has no route. Only a node's A2A gateway calls it, with its own caller's token.
	forGateway bool
	// slow marks a read that goes through much of the archive. It never waits for a change.
	slow bool
	// budget replaces requestBudget, and ifTooLarge the usual advice for a request that is over it.
	budget     int
	ifTooLarge string
	// defaults fills in a request before it is logged, so that a build with other defaults replays it the same way.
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
	spec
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

// Handlers refer to operations, so a plain initialiser would be an initialisation cycle.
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

func command[Req request, Res proto.Message](handler func(*tx, Req) (Res, *api.Error), s spec) *operation {
	var (
		req Req
		res Res
	)
	return &operation{
		spec:     s,
		name:     operationName(req),
		request:  req.ProtoReflect().Type(),
		response: res.ProtoReflect().Type(),
		run:      func(t *tx, message request) (proto.Message, *api.Error) { return handler(t, message.(Req)) },
	}
}

func operationName(req request) string {
	return strings.TrimSuffix(string(req.ProtoReflect().Descriptor().Name()), "Request")
}

func read[Req request, Res proto.Message](handler func(*tx, Req) (Res, *api.Error), s spec) *operation {
	op := command(handler, s)
	op.read = true
	return op
}

func withRequest[Req proto.Message](defaults func(Req)) func(proto.Message) {
	return func(message proto.Message) { defaults(message.(Req)) }
}

func withResponse[Res proto.Message](complete func(*tx, Res) *api.Error) func(*tx, proto.Message) *api.Error {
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

// encode cannot fail, since every string in the state came through a decoder that checked its UTF-8.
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
