//go:build system && unix

package e2e

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/testtraces"
)

// researchContent is part of each kind of body, subject, saved step, result and error in the research example.
var researchContent = []string{", topic ", ", source ", "A report on", "Publish this report", "the model refused"}

// needsOrSkips skips a test unless a command succeeds. In CI it fails instead.
func needsOrSkips(t *testing.T, what string, probe *exec.Cmd) {
	out, err := probe.CombinedOutput()
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("this needs %s: %v\n%s", what, err, out)
	} else if err != nil {
		t.Skipf("this needs %s", what)
	}
}

// The planner is the asyncio example, two workers are the TypeScript one, and the editor is a program under ruche work.
func TestTheResearchExampleIsOneTrace(t *testing.T) {
	t.Parallel()
	clients := must(filepath.Abs("../../../api"))(t)
	needsOrSkips(t, "Python with OpenTelemetry", exec.Command("python3", "-c", "import opentelemetry.exporter.otlp.proto.http"))
	needsOrSkips(t, "Node 22.18 or later, and: make node-modules", exec.Command("node", "-e",
		"process.exit(process.features.typescript && fs.existsSync(process.argv[1]) ? 0 : 1)", clients+"/typescript/node_modules"))

	receiver, c := testtraces.Start(t, researchContent...), newLoneNode(t)
	as := func(service, token string) shell {
		return newShell(t).with("RUCHE_ENDPOINTS="+c.nodes[0].url(), "RUCHE_TOKEN="+token, "PYTHONPATH="+clients+"/python/src",
			"PYTHONDONTWRITEBYTECODE=1", "OTEL_EXPORTER_OTLP_ENDPOINT="+receiver.URL, "OTEL_SERVICE_NAME="+service)
	}
	python := func(s shell, args ...string) *process {
		return s.launch(s.program("python3", append([]string{clients + "/python/examples/research.py"}, args...)...))
	}
	node := func(s shell) *process {
		return s.launch(s.program("node", "--conditions=ruche-source", clients+"/typescript/examples/research.ts", "study", "read"))
	}
	if python(as("setup", c.operatorToken), "setup").wait() != 0 {
		t.Fatal("the set-up failed")
	}
	// At the example's own rate, the job takes 20 seconds.
	c.run("throttle", "set", "tenant", "--rate", "200", "--per", "1s", "--per-key")
	workers := []*process{
		python(as("planner", c.addAgent("planner")), "work", "plan"),
		node(as("worker", c.addAgent("worker-1"))), node(as("worker", c.addAgent("worker-2"))),
		as("editor", c.addAgent("editor")).start("work", "--", "printf", "yes"),
	}
	asker := python(as("asker", c.addAgent("asker")), "ask", "acme", "bees", testtraces.Secret)
	if asker.wait() != 0 || !strings.HasPrefix(asker.stdout(), "completed: A report on 194 topics and 388 sources.") {
		t.Fatalf("the asker exited with %d: %s", asker.wait(), asker.stdout())
	}
	for _, worker := range workers {
		worker.drain()
	}

	spans, operator := receiver.Spans(), c.connect(c.operatorToken)
	spans.CheckOneTrace(t)
	job := must(operator.GetJob(t.Context(), &api.GetJobRequest{Job: "bees", Sender: "asker"}))(t).Job
	if job.Usage["tokens"] == 0 || !maps.Equal(spans.Usage(), job.Usage) {
		t.Errorf("the spans used %v, and the job %v", spans.Usage(), job.Usage)
	}
	checkResearchSpans(t, spans, job)
}

func checkResearchSpans(t *testing.T, spans testtraces.Spans, job *api.Job) {
	// ended counts the tasks by their last attempts, and timed the spans that took any time.
	ended, timed := map[string]int{}, map[string]int{}
	for _, s := range spans {
		if outcome := s.Attributes["ruche.outcome"]; outcome == "completed" || outcome == "failed" {
			ended[s.Service+": "+s.Name+" "+outcome]++
		}
		if s.Length() > 0 {
			timed[s.Service+": "+s.Name]++
		}
		if s.Parent == "" && (s.Service != "asker" || !strings.Contains(job.TraceHeaders["traceparent"], s.Trace+"-"+s.ID)) {
			t.Errorf("the root is %+v, and the job has the context %v", s, job.TraceHeaders)
		}
	}
	want := map[string]int{
		"planner: process queue:plan completed": 1, "editor: process editor completed": 1,
		"worker: process queue:study completed": 194, "worker: process queue:study failed": 6, "worker: process queue:read completed": 388,
	}
	if !maps.Equal(ended, want) {
		t.Errorf("the tasks ended as %v", ended)
	}
	for _, name := range []string{
		"planner: process queue:plan", "planner: step topics", "planner: send queue:study",
		"worker: queued queue:study", "worker: throttled queue:study", "worker: process queue:study", "worker: step summary",
	} {
		if timed[name] == 0 {
			t.Errorf("no span %q took any time; these did: %v", name, timed)
		}
	}
	t.Logf("%d spans, with the usage %v; these took time: %v", len(spans), job.Usage, timed)
}
