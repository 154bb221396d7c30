//go:build system && unix

package e2e

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/testtraces"
)

// staleParent is the context that a worker was started in. None of its tasks may get it.
const staleParent = "00-11111111111111111111111111111111-2222222222222222-01"

func TestTracingTheCommandLine(t *testing.T) {
	t.Parallel()
	c := newLoneNode(t)
	for name, test := range map[string]func(*testing.T, *user){
		"a job of programs is one trace":               programsMakeOneTrace,
		"an untraced worker passes the context on":     untracedWorkerPassesContextOn,
		"a collector that refuses spans fails no call": refusingCollectorFailsNothing,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c.newUser(t))
		})
	}
}

func (u *user) save(name, content string) {
	u.t.Helper()
	must(0, os.WriteFile(filepath.Join(u.home, name), []byte(content), 0o600))(u.t)
}

func (u *user) read(name string) string {
	u.t.Helper()
	return strings.TrimSpace(string(must(os.ReadFile(filepath.Join(u.home, name)))(u.t)))
}

// drain stops a worker, which then exports the last of its spans.
func (p *process) drain() {
	p.t.Helper()
	p.signal(syscall.SIGTERM)
	if code := p.wait(); code != 0 {
		p.t.Fatalf("%v exited with %d", p.cmd.Args, code)
	}
}

func programsMakeOneTrace(t *testing.T, u *user) {
	receiver := testtraces.Start(t)
	u.shell = u.with("OTEL_EXPORTER_OTLP_ENDPOINT="+receiver.URL, "SECRET="+testtraces.Secret)
	u.save("job.jsonl", `{"step": "plan", "to": "queue:`+u.name+`", "body": "plan `+testtraces.Secret+`", "backoff": "0s"}`)
	u.run("submit", "job.jsonl", "--job", "j")
	u.run("send", "queue:"+u.name, "--job", "j", "--subject", testtraces.Secret, "--body", "nested")

	worker := *u
	worker.shell = u.with("TRACEPARENT="+staleParent, "TRACESTATE=stale=1")
	working := worker.work(`set -e
		echo "$SECRET" >&2
		echo tokens=1 >> "$RUCHE_USAGE_FILE"
		case "$(cat)" in
		plan*)
			test "$RUCHE_ATTEMPT" != 1
			ruche step think -- sh -c 'echo "$TRACEPARENT $TRACESTATE" > in-step; echo tokens=100 >> "$RUCHE_USAGE_FILE"; echo "$SECRET"'
			ruche call "queue:$RUCHE_QUEUE" --body "$SECRET" ;;
		nested)
			echo "$TRACEPARENT $TRACESTATE" > in-task
			ruche step outer --usage tokens=10 -- ruche sleep inner 1s ;;
		*) echo "$SECRET" ;;
		esac`)
	u.start("job", "wait", "j").wait()
	working.drain()

	spans := receiver.Spans()
	spans.CheckOneTrace(t)
	const want = `
send Q
  process Q completed
  process Q retry error=retry
  process Q suspended
    send Q
      process Q completed
    step think
  send Q
    process Q dead error=dead
      step outer error=_OTHER
`
	if got := spans.Outline(u.name); got != want {
		t.Fatalf("the trace is:%s\nwant:%s", got, want)
	}
	job := must(u.operator.GetJob(t.Context(), &api.GetJobRequest{Job: "j", Sender: u.name}))(t).Job
	if want := map[string]uint64{"tokens": 115}; !maps.Equal(spans.Usage(), want) || !maps.Equal(job.Usage, want) {
		t.Errorf("the spans used %v, and the job %v", spans.Usage(), job.Usage)
	}
	if got, step := u.read("in-step"), spans.Named("step think")[0]; got != step.TraceParent() {
		t.Errorf("a step's command has the context %q, not %s", got, step.TraceParent())
	}
	if got, step := u.read("in-task"), spans.Named("step outer")[0]; got != "00-"+step.Trace+"-"+step.Parent+"-01" {
		t.Errorf("a program has the context %q, and its step the parent %s", got, step.Parent)
	}
}

func untracedWorkerPassesContextOn(_ *testing.T, u *user) {
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	u.shell = u.with("TRACEPARENT="+staleParent, "TRACESTATE=stale=1")
	u.work(`echo "[${TRACEPARENT-unset} ${TRACESTATE-unset}]"`)
	for _, test := range []struct {
		headers map[string]string
		want    string
	}{
		{map[string]string{"traceparent": parent, "tracestate": "own=1"}, "[" + parent + " own=1]"},
		{map[string]string{"traceparent": parent}, "[" + parent + " unset]"},
		{map[string]string{"traceparent": "nonsense\x00", "tracestate": "own=1"}, "[unset unset]"},
		{nil, "[unset unset]"},
	} {
		u.ends(u.submit(&api.SendRequest{Headers: test.headers}), completed, test.want)
	}
}

func refusingCollectorFailsNothing(t *testing.T, u *user) {
	collector := httptest.NewServer(http.NotFoundHandler())
	defer collector.Close()
	sh := u.with("OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL)
	send := sh.start("send", "queue:"+u.name, "--body", "hello")
	if send.wait() != 0 || !strings.Contains(send.stderr(), "spans could not be exported") {
		t.Errorf("the send exited with %d, and said: %s", send.wait(), send.stderr())
	}
	// A command that makes no spans has nothing to say about tracing.
	inbox := sh.with("OTEL_EXPORTER_OTLP_PROTOCOL=grpc").start("inbox")
	if inbox.wait() != 0 || strings.Contains(inbox.stderr(), "spans") {
		t.Errorf("the inbox exited with %d, and said: %s", inbox.wait(), inbox.stderr())
	}
}
