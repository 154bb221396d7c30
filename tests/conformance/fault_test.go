//go:build system && unix

package conformance

import (
	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/conformance/internal/relay"
)

var (
	loseRequest = relay.Fault{LoseRequest: true}
	loseReply   = relay.Fault{LoseReply: true}
	// silence never answers.
	silence = relay.Fault{LoseRequest: true, Hold: make(chan struct{})}
)

// loseFirstReplies loses the reply to the first attempt at each command, and to every third read.
func loseFirstReplies() relay.Rule {
	seen, reads := map[callID]bool{}, 0
	return func(call relay.Call) relay.Fault {
		if call.Operation == "Describe" || isRenewal(call) {
			return relay.Fault{}
		}
		if !isCommand(call) {
			reads++
			return relay.Fault{LoseReply: reads%3 == 1}
		}
		isFirst := !seen[idOf(call)]
		seen[idOf(call)] = true
		return relay.Fault{LoseReply: isFirst}
	}
}

// repeatCommands sends each command twice at once.
func repeatCommands() relay.Rule {
	return relay.Every(isCommand, relay.Fault{Repeat: true})
}

var isRenewal = relay.Op("RenewLease")

// stepsOf returns a Commit's steps. A Finish or a Progress counts as one step, since a client may send it either way.
func stepsOf(call relay.Call) []*api.Step {
	switch req := call.Request.(type) {
	case *api.CommitRequest:
		return req.Steps
	case *api.FinishRequest:
		return []*api.Step{{Step: &api.Step_Finish{Finish: req}}}
	case *api.ProgressRequest:
		return []*api.Step{{Step: &api.Step_Progress{Progress: req}}}
	}
	return nil
}

func isFinish(call relay.Call) bool {
	for _, step := range stepsOf(call) {
		if step.GetFinish() != nil {
			return true
		}
	}
	return false
}

func isProgress(call relay.Call) bool {
	return len(stepsOf(call)) > 0 && stepsOf(call)[0].GetProgress() != nil
}

func isSend(call relay.Call) bool {
	return call.Operation == "Send" || len(stepsOf(call)) > 0 && stepsOf(call)[0].GetSend() != nil
}

// isWaitingTake matches a Take that the client has not given up, and that has had no answer.
func isWaitingTake(call relay.Call) bool {
	return call.Operation == "Take" && !call.Ended
}

// isHeld matches a call whose answer the relay has, and is keeping back.
func isHeld(call relay.Call) bool {
	return call.Fault.Hold != nil && call.Answered()
}

// checkFaulted ends the scenario unless the relay did something to at least so many calls.
func (a *agent) checkFaulted(count int) {
	a.Helper()
	if got := len(a.relay.Calls(relay.Faulted)); got < count {
		a.Fatalf("the client made only %d of the %d calls that the scenario expected", got, count)
	}
}
