package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

const cardPath = ".well-known/agent-card.json"

// serveCard needs no token, because a client reads the card to learn how to authenticate. So the card says only what its
// own URL does. It is the same whether or not any swarm has such a queue or agent.
func (a *agent) serveCard() *api.Error {
	contract := &api.DescribeResponse{}
	if refusal := a.call(a.req.Context(), &api.DescribeRequest{}, contract); refusal != nil {
		return refusal
	}
	if !slices.Contains(contract.Features, api.FeatureOutput) {
		return refuse.With(api.ReasonUnavailableOperation, "A2A needs feature level 2; run: ruche admin upgrade")
	}
	const scheme = "bearer"
	description := fmt.Sprintf("Sends a task to the %s %s in the token's Ruche swarm, and returns its result.", a.kind, a.name)
	a.reply.Header().Set("Content-Type", "application/json")
	// This fails only if the caller has gone.
	_ = json.NewEncoder(a.reply).Encode(&a2a.AgentCard{
		Name: a.name, Description: description, Version: "1",
		SupportedInterfaces:  []*a2a.AgentInterface{a2a.NewAgentInterface(a.url, a2a.TransportProtocolJSONRPC)},
		Capabilities:         a2a.AgentCapabilities{Streaming: true},
		SecuritySchemes:      a2a.NamedSecuritySchemes{scheme: a2a.HTTPAuthSecurityScheme{Scheme: "Bearer", Description: "A Ruche agent's token"}},
		SecurityRequirements: a2a.SecurityRequirementsOptions{{scheme: {}}},
		DefaultInputModes:    []string{"text/plain", typeJSON, "*/*"},
		DefaultOutputModes:   []string{"text/plain", "*/*"},
		Skills:               []a2a.AgentSkill{{ID: a.name, Name: a.name, Description: description, Tags: []string{a.kind}}},
	})
	return nil
}

// unsupported refuses what the card does not declare.
type unsupported struct{}

var errNoPush = a2a.NewError(a2a.ErrPushNotificationNotSupported, "this agent sends no push notifications; use SubscribeToTask or GetTask")

func (unsupported) GetTaskPushConfig(context.Context, *a2a.GetTaskPushConfigRequest) (*a2a.PushConfig, error) {
	return nil, errNoPush
}

func (unsupported) ListTaskPushConfigs(context.Context, *a2a.ListTaskPushConfigRequest) (*a2a.ListTaskPushConfigResponse, error) {
	return nil, errNoPush
}

func (unsupported) CreateTaskPushConfig(context.Context, *a2a.PushConfig) (*a2a.PushConfig, error) {
	return nil, errNoPush
}

func (unsupported) DeleteTaskPushConfig(context.Context, *a2a.DeleteTaskPushConfigRequest) error {
	return errNoPush
}

func (unsupported) GetExtendedAgentCard(context.Context, *a2a.GetExtendedAgentCardRequest) (*a2a.AgentCard, error) {
	return nil, a2a.NewError(a2a.ErrUnsupportedOperation, "this agent has no extended card; use its public one")
}
