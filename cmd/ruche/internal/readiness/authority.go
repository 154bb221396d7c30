package readiness

import (
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/wire"
)

const requestPending = api.RequestState_REQUEST_STATE_PENDING

func contractIsDiscoverable(t *trial) {
	stranger := t.anonymous()
	d := must[api.DescribeResponse](stranger, &api.DescribeRequest{})
	t.expect(d.Contract == api.Contract && d.SchemaDigest != "",
		"with no token, discovery gave contract %s and schema %s", api.Contract, d.SchemaDigest)
	t.expect(d.Authentication != "" && d.Delivery != "" && d.Replay != "" && d.Unavailable != "" && d.Limits != nil,
		"it stated the limits, and the rules of authentication, delivery, replay and unavailable operations")
	refused(stranger, &api.GetCallerRequest{}, api.ReasonUnauthenticated, "a read with no token")
	// Empty and with no token, none of these calls can have an effect.
	guarded := 0
	for _, op := range d.Operations {
		if op.Kind != "stream" && op.Caller != "anyone" && strings.HasPrefix(op.Path, "/") {
			if _, err := post[api.ReleaseResponse](stranger, op.Path, &api.GetCallerRequest{}); api.ReasonOf(err) != api.ReasonUnauthenticated {
				t.expectRefusal(err, api.ReasonUnauthenticated, "with no token, the listed operation "+op.Name)
			}
			guarded++
		}
	}
	t.expect(guarded > 0, "each of the %d listed commands and reads exists, and asks for a token", guarded)
	_, err := post[api.ReleaseResponse](t.agent("ann"), wire.DescribePath+"Nothing", &api.GetCallerRequest{})
	t.expectRefusal(err, api.ReasonUnavailableOperation, "an operation that is not listed")
}

func askingGrantsNothing(t *trial) {
	ann := t.add("ann", &api.AddAgentRequest{NoDefaultGrants: true})
	must[api.DescribeResponse](ann, &api.DescribeRequest{})
	refused(ann, ann.write("mine", 0), api.ReasonForbidden, "after discovery, a write with no grant")
	asked := must[api.RequestAuthorityResponse](ann, &api.RequestAuthorityRequest{Action: api.Action_ACTION_WRITE, Pattern: "*"}).Request
	t.expect(asked.GetState() == requestPending, "request %d for the grant was pending", asked.GetId())
	refused(ann, ann.write("mine", 0), api.ReasonForbidden, "the write after asking")
	approve := &api.DecideAuthorityRequest{RequestId: asked.GetId(), State: api.RequestState_REQUEST_STATE_APPROVED}
	refused(ann, approve, api.ReasonForbidden, "approving its own request")
	must[api.DecideAuthorityResponse](t.operator(), approve)
	revision := must[api.PutResponse](ann, ann.write("mine", 0)).Entry.GetRevision()
	t.expect(revision != 0, "once the operator had approved, the write made revision %d", revision)
}

func recordsOnlyDescribe(t *trial) {
	token, hash := client.NewToken()
	ann, operator := caller{t, t.prefix + "ann", token, t.URL}, t.operator()
	record := `{"schema":"ruche.workload.v1","agents":{"` + ann.name + `":{"authority":["write"]}}}`
	apply := &api.ApplyWorkloadRequest{Workload: &api.Workload{Record: record, Agents: []*api.StatedAgent{
		{Name: ann.name, TokenHash: hash, Authority: []*api.Grant{{Action: api.Action_ACTION_WRITE, Pattern: "*"}}},
	}}}
	must[api.ApplyWorkloadResponse](operator, apply)
	refused(ann, ann.write("mine", 0), api.ReasonForbidden, "a write that only a record allowed")
	asked := first(must[api.ListAuthorityRequestsResponse](ann, &api.ListAuthorityRequestsRequest{}).Requests)
	t.expect(asked.GetState() == requestPending, "the authority that the record stated was pending request %d", asked.GetId())
	t.expect(len(must[api.ApplyWorkloadResponse](operator, apply).Plan.GetChanges()) == 0, "applying the record again changed nothing")

	lease := must[api.OpenLeaseResponse](ann, &api.OpenLeaseRequest{Ttl: t.limits().GetMaxTtl()}).Lease
	message := operator.send(true, "queue:"+t.prefix+"work").MessageId
	t.expect(must[api.GetWorkloadResponse](ann, &api.GetWorkloadRequest{}).Record == record,
		"with lease %d live and message %d queued, the kept record was unchanged", lease.GetId(), message)
	apply.Workload.Record = `{"schema":"ruche.workload.v1","description":"` + token + `"}`
	refused(operator, apply, api.ReasonInvalid, "a record that held a token")
}
