//go:build system

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
)

// steering clears a screen, rings, overwrites a line, and reorders what follows.
const steering = "\x1b[2J\a\b\r\x7f\u009b\u2066\u202e"

// ourRedraws is how a progress bar starts and ends its line.
var ourRedraws = regexp.MustCompile(`\r[█░]|\r?\x1b\[K`)

// onTerminal runs ruche with both of its outputs on a terminal, and returns all that reached it.
// Once the steering text has shown, a verb that would run for ever is stopped.
func (s shell) onTerminal(args ...string) string {
	screen, terminal := openTerminal(s.t)
	// Otherwise the terminal itself puts a carriage return before each newline.
	must(term.MakeRaw(int(terminal.Fd())))(s.t)
	cmd := s.command(args...)
	cmd.Stdout, cmd.Stderr = terminal, terminal
	must(0, cmd.Start())(s.t)
	terminal.Close()
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
	var seen strings.Builder
	for endless := slices.Contains([]string{"work", "watch", "serve"}, args[0]); ; {
		if _, err := io.CopyN(&seen, screen, 1); err != nil {
			break
		}
		if endless && strings.HasSuffix(seen.String(), "202e") {
			endless = cmd.Process.Signal(syscall.SIGTERM) != nil
		}
	}
	// Refusals are among the cases, so any exit code will do.
	_ = cmd.Wait()
	return seen.String()
}

func TestNobodysTextSteersATerminal(t *testing.T) {
	t.Parallel()
	c := newLoneNode(t)
	c.share(map[string]func(*testing.T, *user){
		"for people":             func(_ *testing.T, u *user) { u.seesTextEscaped(c.operatorToken) },
		"as JSON":                func(_ *testing.T, u *user) { u.seesTextEscaped(c.operatorToken, "--json") },
		"a pipe gets it exactly": aPipeGetsTextExactly,
	})
}

func (u *user) seesTextEscaped(operatorToken string, flags ...string) {
	steers := func(r rune) bool { return r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) }
	for _, run := range u.seedSteering(operatorToken) {
		seen := ourRedraws.ReplaceAllString(run.by.onTerminal(slices.Insert(run.verb, 1, flags...)...), "")
		if strings.ContainsFunc(seen, steers) || !utf8.ValidString(seen) || !strings.Contains(seen, "202e") {
			u.t.Errorf("ruche %+q must show the text escaped, and wrote:\n%+q", run.verb, seen)
		}
	}
}

type verbRun struct {
	by   shell
	verb []string
}

// seedSteering puts the steering text wherever a user can, and returns the verbs that show it, in an order that works.
func (u *user) seedSteering(operatorToken string) (runs []verbRun) {
	t, ctx, text := u.t, u.t.Context(), steering+u.name
	file := func(name string, content any) string {
		must(0, os.WriteFile(filepath.Join(u.home, name), must(json.Marshal(content))(t), 0o600))(t)
		return name
	}
	type object = map[string]any
	task := func(to string) *api.SendResponse {
		return must(u.Send(ctx, &api.SendRequest{To: []string{to}, Work: true, Subject: text, Body: text, CorrelationId: text}))(t)
	}
	// Nothing renews the lease or the claims, and the verbs must find them however long those before have taken.
	ttl := durationpb.New(time.Hour)
	lease := must(u.OpenLease(ctx, &api.OpenLeaseRequest{Instance: text, Ttl: ttl}))(t).Lease
	must(u.Claim(ctx, &api.ClaimRequest{Resources: []*api.Resource{{Resource: "name:" + u.name}}, Reason: text, Ttl: ttl}))(t)
	must(u.Put(ctx, &api.PutRequest{Key: text, Value: text, Parent: new(uint64(0))}))(t)
	_, lost := u.Put(ctx, &api.PutRequest{Key: text, Value: text, Parent: new(uint64(0))})
	conflict := must(u.ListConflicts(ctx, &api.ListConflictsRequest{Key: text}))(t).Conflicts
	if len(conflict) != 1 {
		t.Fatalf("the second write left no conflict: %v", lost)
	}
	done := must(u.Send(ctx, &api.SendRequest{To: []string{"queue:done-" + u.name}, Job: text, Step: text}))(t).MessageId
	d := must(u.Take(ctx, &api.TakeRequest{Meta: &api.Meta{LeaseId: lease.Id}, Queue: "done-" + u.name}))(t).Deliveries[0]
	must(u.Progress(ctx, &api.ProgressRequest{DeliveryId: d.Id, Fence: d.Fence, Note: text, Checkpoint: &text}))(t)
	must(u.AppendOutput(ctx, &api.AppendOutputRequest{DeliveryId: d.Id, Fence: d.Fence, Text: text}))(t)
	attached := []*api.Attachment{must(u.Upload(ctx, "\u009b\u202e", strings.NewReader(text)))(t).Attachment}
	must(u.Finish(ctx, &api.FinishRequest{
		DeliveryId: d.Id, Fence: d.Fence, Outcome: api.Outcome_OUTCOME_FAILED, Result: text, Attachments: attached,
	}))(t)
	must(u.RequestAuthority(ctx, &api.RequestAuthorityRequest{Action: api.Action_ACTION_REVIEW, Pattern: "*", Reason: text}))(t)
	own := task(u.name).Deliveries[0].Id
	task("queue:" + u.name)

	operator := u.with("RUCHE_TOKEN=" + operatorToken)
	// Beside the other controls, YAML would escape this one by itself.
	record := file("record.json", object{"schema": "ruche.workload.v1", "swarm": u.name, "description": "\u202e"})
	operator.run("workload", "apply", record)
	// A node whose disk seems full logs its folder's name.
	u.run("admin", "init", "--name", "n1", "--data-dir", text, "--client-addr", freeAddr(t), "--peer-addr", freeAddr(t))
	add := func(by shell, words ...any) {
		run := verbRun{by: by}
		for _, word := range words {
			run.verb = append(run.verb, fmt.Sprint(word))
		}
		runs = append(runs, run)
	}
	add(u.shell, "inbox")
	add(u.shell, "deliveries")
	add(u.shell, "read", own)
	add(u.shell, "take")
	add(u.shell, "get", text)
	add(u.shell, "keys", text, "--values")
	add(u.shell, "put", text, text, "--parent", 0)
	add(u.shell, "send", "\u202e", "--body", text)
	add(u.shell, "claims")
	add(u.shell, "claim", "name:"+u.name)
	add(u.shell, "lock", "name:"+u.name, "--wait", "1ms", "--", "true")
	if _, err := exec.LookPath("git"); err == nil {
		must(u.Claim(ctx, &api.ClaimRequest{Resources: []*api.Resource{{Resource: "path:*" + u.name + ".txt"}}, Reason: text, Ttl: ttl}))(t)
		u.launch(u.program("sh", "-c", `git init -q && git add "$0"`, file(text+".txt", ""))).exits(0, "")
		add(u.shell, "guard", "check")
	}
	add(u.shell, "agent", "show", u.name+"-planner")
	add(u.shell, "watch", "--after-revision", lease.Id)
	add(u.shell, "work", "--queue", u.name, "--ttl", "1h", "--", "sh", "-c", "cat >&2; exit 65")
	add(u.shell, "submit", file("job.jsonl", object{"queue": "job-" + u.name, "body": text}), "--job", text)
	add(u.shell, "continuity", "export", "--keys", text)
	add(u.shell, "workload", "validate", file("faulty.json", object{text: text}))
	add(u.shell, "uai", "validate", "faulty.json")
	add(u.shell, "commit", "faulty.json")
	add(u.shell, "get", "--"+text)
	add(operator, "message", done)
	add(operator, "logs", d.Id)
	add(operator, "download", done, "--dir", "saved")
	add(operator, "history", "--key", text)
	add(operator, "job", "list")
	add(operator, "job", "results", text, "--sender", u.name+"-planner")
	add(operator, "job", "wait", text, "--sender", u.name+"-planner")
	add(operator, "status")
	add(operator, "conflict", "list", text)
	add(operator, "conflict", "show", conflict[0].Id)
	add(operator, "authority", "list")
	add(operator, "workload", "export", "--swarm", u.name)
	add(operator, "serve", "--data-dir", text, "--min-free", "1000000TiB")
	return runs
}

func aPipeGetsTextExactly(t *testing.T, u *user) {
	u.run("put", u.name, steering, "--parent", "0")
	if got := u.run("get", u.name); got != steering {
		t.Errorf("get wrote %+q", got)
	}
	u.submit(&api.SendRequest{Body: steering})
	u.work("cat >&2").awaitStderr(steering)
}
