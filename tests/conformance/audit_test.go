//go:build system && unix

package conformance

import (
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/conformance/internal/relay"
)

// isCommand matches the commands that scenarios cause. Each must have a meta.call.
var isCommand = relay.Op("Send", "Put", "OpenLease", "CloseLease", "Take", "Finish", "Progress", "Commit",
	"AppendOutput", "UploadAttachment", "CancelUpload")

// callID is the same for every attempt at one command.
type callID struct {
	client   string
	sequence uint64
}

func idOf(call relay.Call) callID {
	return callID{call.Meta().GetCall().GetClient(), call.Meta().GetCall().GetSequence()}
}

// audit checks the rules that hold for every call, whatever the scenario. It reports the first call that breaks one.
func (a *agent) audit() {
	first, described := map[callID]relay.Call{}, map[*api.Endpoint]bool{}
	for _, call := range a.relay.Calls(relay.Any) {
		if call.Operation == "Describe" {
			described[call.Node] = true
			continue
		}
		if !described[call.Node] {
			a.Errorf("the client called a node before it had checked its cluster: %v", call)
			return
		}
		if _, seen := first[idOf(call)]; !seen {
			first[idOf(call)] = call
		}
		if fault := faultIn(call, first[idOf(call)]); fault != "" {
			a.Errorf("%s: %v", fault, call)
			return
		}
	}
}

// faultIn says what is wrong with a call, given the first that had its id.
func faultIn(call, first relay.Call) string {
	meta := call.Meta()
	switch {
	case call.Reason == api.ReasonInvalid:
		return "the node could not accept the request as it was written"
	case meta.GetClusterId() == "":
		return "the request has no meta.clusterId"
	case meta.GetEpoch() == 0 && call.Operation != "GetStatus":
		return "the request has no meta.epoch"
	case !isCommand(call):
		return ""
	case meta.GetCall() == nil:
		return "the command has no meta.call"
	case meta.Call.Born == 0:
		return "the command's meta.call has no born"
	case meta.Call.Born != first.Meta().Call.Born:
		return "born has changed since the call's first attempt"
	case !proto.Equal(contentOf(call), contentOf(first)):
		return "this meta.call was first used for other content"
	}
	return ""
}

// contentOf returns a request without the fields that may change from one attempt to the next.
func contentOf(call relay.Call) proto.Message {
	content := proto.Clone(call.Request).ProtoReflect()
	known := content.Descriptor().Fields()
	content.Clear(known.ByName("meta"))
	if wait := known.ByName("wait"); wait != nil {
		content.Clear(wait)
	}
	return content.Interface()
}
