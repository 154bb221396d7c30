package bridge_test

import (
	"context"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/api/client/tracing"
	"github.com/ruchehq/ruche/cmd/ruche/internal/bridge"
	"github.com/ruchehq/ruche/tests/testcluster"
	"github.com/ruchehq/ruche/tests/testtraces"
)

func TestWhatAModelSendsWhileItHoldsATaskJoinsItsTrace(t *testing.T) {
	receiver, cluster := testtraces.Start(t), testcluster.Start(t, testcluster.Options{Nodes: 1})
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", receiver.URL+"/v1/traces")
	t.Setenv("TRACEPARENT", "")
	join := func(name string) *model {
		connection := cluster.Config(cluster.AddAgent(name))
		connection.Tracer = tracing.FromEnv(func(err error) { t.Error(err) })
		config := bridge.Config{TTL: time.Minute, Tracer: connection.Tracer}
		config.Connect = func(ctx context.Context) (*client.Client, error) { return client.Connect(ctx, connection) }
		elsewhere(&config)
		return start(t, config)
	}
	lead, coder, tester := join("lead"), join("coder"), join("tester")
	const secret = testtraces.Secret

	task := lead.ok("assign", args{"subject": secret, "body": secret}).after("task ")
	coder.ok("take", nil)
	coder.ok("update_task", args{"id": task, "action": "hand_back", "text": secret})
	coder.ok("take", nil)
	coder.ok("take", nil, "already hold")
	review := coder.ok("assign", args{"subject": secret, "to": "tester"}).after("task ")
	coder.ok("update_task", args{"id": task, "action": "complete", "text": secret})
	tester.ok("take", nil)
	coder.ok("update_task", args{"id": review, "action": "cancel"})
	for _, m := range []*model{lead, coder, tester} {
		m.quit()
	}

	spans := receiver.Spans()
	spans.CheckOneTrace(t)
	const want = `
send Q
  process Q completed
    send lead
    send tester
      process tester lost error=lost
  process Q handed_back
`
	if got := spans.Outline(bridge.Queue); got != want {
		t.Errorf("the trace is:%s\nwant:%s", got, want)
	}
}
