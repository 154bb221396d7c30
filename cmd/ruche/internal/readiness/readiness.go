// Package readiness exercises the rules R1 to R12 against a live cluster, in a scratch
// swarm that it removes. It touches no other swarm.
package readiness

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/httpclient"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// scratchTTL is when the cluster removes the swarm of a check that was killed.
	scratchTTL = 10 * time.Minute
	tries      = 3
)

var rules = []struct {
	title string
	check func(*trial)
}{
	{"An agent outlives its instances and leases", identityOutlivesLeases},
	{"A message makes one delivery for each recipient", oneDeliveryEach},
	{"Each recipient's states are distinct", statesAreDistinct},
	{"Only a recipient moves its cursor", cursorsAreOwn},
	{"A retry replays", retriesReplay},
	{"The coordinator and its epoch are explicit", epochIsExplicit},
	{"Stale epochs and expired leases are rejected", theStaleIsRejected},
	{"A write names its exact parent", writesNameTheirParent},
	{"A losing write is kept for review", losersAreKept},
	{"The contract can be discovered", contractIsDiscoverable},
	{"Discovering and asking grant nothing", askingGrantsNothing},
	{"A record describes, and holds nothing of the runtime", recordsOnlyDescribe},
}

// Target is the cluster to check.
type Target struct {
	// Operator only creates and removes the scratch swarm, and reads the status.
	Operator *client.Client
	// URL is the node that the rules are tried on. Nodes are those that must also reject a stale epoch.
	URL   string
	Nodes []string
	// Token is the operator's.
	Token string
	CA    []byte
}

type checker struct {
	Target
	http  *http.Client
	swarm string
}

// Run checks every rule, and passes each result to tell. A rule that fails is not an error.
func Run(ctx context.Context, target Target, tell func(Rule)) (*Report, error) {
	life, closeConnections := context.WithCancel(ctx)
	defer closeConnections()
	settings := &tls.Config{}
	if roots := x509.NewCertPool(); roots.AppendCertsFromPEM(target.CA) {
		settings.RootCAs = roots
	}
	transport := httpclient.Standard(life, settings, callTimeout)
	created, err := target.Operator.CreateSwarm(ctx, &api.CreateSwarmRequest{Ttl: durationpb.New(scratchTTL)})
	if err != nil {
		return nil, err
	}
	s := &checker{Target: target, http: &http.Client{Transport: transport}, swarm: created.Swarm.GetName()}
	report := newReport()
	for i := 0; i < len(rules) && ctx.Err() == nil; i++ {
		if rule := s.check(ctx, i); ctx.Err() == nil {
			report.add(rule)
			tell(rule)
		}
	}
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	if _, err := target.Operator.RemoveSwarm(leaving, &api.RemoveSwarmRequest{Name: s.swarm}); err != nil {
		report.Warn("the swarm %s was not removed (%v); the cluster does that within %v", s.swarm, err, scratchTTL)
	}
	return report, report.inspect(ctx, target.Operator)
}

func (s *checker) check(ctx context.Context, i int) Rule {
	for attempt := 1; ; attempt++ {
		t := &trial{checker: s, ctx: ctx, prefix: fmt.Sprintf("r%d%c-", i+1, 'a'+attempt-1)}
		rules[i].check(t)
		if !t.failed || !t.retryable || attempt == tries || ctx.Err() != nil {
			return Rule{ID: fmt.Sprint("R", i+1), Title: rules[i].title, Passed: !t.failed, Evidence: t.evidence}
		}
		sleep.For(ctx, time.Second)
	}
}
