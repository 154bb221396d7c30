//go:build system && unix

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// A lead splits a feature among four others. One loses its context, one crashes, one sits idle
// for many TTLs, and the cluster's leader is killed. Each task is done once, and every branch merges.
func TestFiveCodingAgentsShareOneRepository(t *testing.T) {
	const ttl = 4 * time.Second
	c := newCluster(t)
	repo := c.newRepository("shop")
	for _, host := range []string{"claude", "codex", "cursor"} {
		repo.do(binary, "setup", host, "--hooks", "--guard")
	}
	lead := repo.open("claude")
	steady, forgetful := repo.addWorktree("steady").open("codex"), repo.addWorktree("forgetful").open("claude")
	doomed, idle := repo.addWorktree("doomed").open("cursor", "--ttl", ttl.String()), repo.addWorktree("idle").open("codex", "--ttl", ttl.String())

	tasks, parts := map[*coder]uint64{}, map[*coder]string{steady: "api", forgetful: "db", doomed: "ui", idle: "my docs"}
	var all []uint64
	for _, agent := range []*coder{steady, forgetful, doomed, idle} {
		part := parts[agent]
		tasks[agent] = lead.call("assign", arguments{"subject": "Write " + part, "body": "Only in " + part}, `Assigned task (\d+)`)
		all = append(all, tasks[agent])
		agent.call("wait", nil, "Write "+part)
		agent.call("take", nil, "> Only in "+part)
		agent.call("claim", arguments{"paths": []string{filepath.Join(agent.dir, part)}}, part+`/\*\*`)
	}
	last := lead.call("assign", arguments{"subject": "Merge", "to": "claude", "after": all}, `task (\d+) to claude: blocked`)
	idleSince := time.Now()
	finish := func(agent *coder, task uint64, part string) {
		agent.write(part+"/é.txt", part)
		agent.commit()
		agent.call("update_task", arguments{"id": task, "action": "complete", "text": filepath.Base(agent.dir)}, "is completed")
		agent.call("release", nil, "You still hold: none")
	}

	// A claim stops another agent at the tool, and at the commit. It stops nobody in another repository.
	steady.call("claim", arguments{"paths": []string{"db/schema.sql"}}, "CLAIM_HELD: claude-forgetful")
	steady.write("my docs/é.txt", "trespass")
	steady.do("git", "add", "-A")
	if out, err := steady.try("git", "commit", "-m", "x"); err == nil || !strings.Contains(out, "my docs/é.txt: codex-idle has held") {
		t.Fatalf("the commit gave %v: %s", err, out)
	}
	steady.do("git", "reset", "-q", "--hard")
	unrelated := c.newRepository("other/shop")
	unrelated.do(binary, "setup", "claude")
	unrelated.open("claude").call("claim", arguments{"paths": []string{"**"}}, `You hold \*\*`)

	doomed.call("update_task", arguments{"id": tasks[doomed], "action": "progress", "text": "The form is drawn"}, "held by cursor-doomed")
	must(0, doomed.bridge.Process.Kill())(t)
	leader, _, _ := c.leader()
	leader.kill()
	finish(steady, tasks[steady], "api")

	// A new session knows nothing, and status is enough to go on with.
	must(0, forgetful.session.Close())(t)
	forgetful = forgetful.open("claude")
	task := forgetful.call("status", nil, `You are claude-forgetful.*Your tasks[^\n]*\n- (\d+) from claude: "Write db".*Your claims:\n- db/`)
	finish(forgetful, task, "db")

	eventually(t, "the crashed agent's task is offered again", func() bool { return strings.Contains(steady.say("wait", nil), "Write ui") })
	lead.call("status", nil, fmt.Sprintf("cursor-doomed: away.*Task %d, which you assigned, will be offered again", tasks[doomed]))
	steady.call("take", nil, "> The form is drawn")
	steady.call("claim", arguments{"paths": []string{"ui"}}, "You hold")
	finish(steady, tasks[doomed], "ui")
	doomed.open("cursor").call("update_task", arguments{"id": tasks[doomed], "action": "complete", "text": "late"},
		`LOST: task \d+ "Write ui".*completed by codex-steady.*kept for review`)

	time.Sleep(time.Until(idleSince.Add(3 * ttl)))
	lead.call("status", nil, "codex-idle: alive, no progress since")
	lead.call("send", arguments{"reply_to": tasks[idle], "body": "Still there?"}, "to codex-idle")
	if out := idle.do("sh", "-c", `echo '{"hook_event_name": "UserPromptSubmit"}' | "$0" hook codex`, binary); !strings.Contains(out, "Unread messages: 1, from claude") {
		t.Errorf("the hook said: %s", out)
	}
	idle.call("read", nil, `\AMessage.*> Still there\?`)
	finish(idle, tasks[idle], "my docs")

	reports := regexp.MustCompile(`(?m)^> (.*)$`).FindAllStringSubmatch(lead.say("read", nil), -1)
	if len(reports) != len(all) {
		t.Fatalf("the lead got these reports: %v", reports)
	}
	lead.call("take", nil, fmt.Sprint("Task ", last, " is yours"))
	for _, report := range reports {
		lead.do("git", "merge", "-q", "--no-edit", report[1])
	}
	if files := lead.do("git", "ls-files", "-z"); files != "README.md\x00api/é.txt\x00db/é.txt\x00my docs/é.txt\x00ui/é.txt\x00" {
		t.Errorf("main has %q", files)
	}
}

// team returns a repository that is set up for Claude Code, on a local cluster.
func team(t *testing.T) worktree {
	user := newShell(t)
	user.up()
	repo := user.newRepository("shop")
	repo.do(binary, "setup", "claude")
	return repo
}

func TestTheTypeScriptClientDrivesEveryTool(t *testing.T) {
	dir := scripts(t)
	repo := team(t)
	user := repo.with("RUCHE_BINARY="+binary, "LEAD_DIR="+repo.dir, "WORKER_DIR="+repo.addWorktree("second").dir)
	if out := (worktree{user, dir}).do("node", "--test", "--test-reporter=tap", "tools.test.js"); !strings.Contains(out, "# pass 1\n") {
		t.Errorf("node said:\n%s", out)
	}
}

func TestARevokedAgentDoesNotComeBackByItself(t *testing.T) {
	second := team(t).addWorktree("second")
	first := second.open("claude")
	first.call("status", nil, "You are claude-second,")
	must(0, first.session.Close())(t)
	second.do(binary, "agent", "revoke", "claude-second")
	for range 2 {
		second.open("claude").call("status", nil, "claude-second, this worktree's agent, has been revoked")
	}
	second.newRepository("other").open("claude").call("status", nil, "Ruche is not set up for .*other")
}

func TestABridgeExitsWithItsParentOrItsInput(t *testing.T) {
	repo := team(t)
	for _, killParent := range []bool{true, false} {
		// The test keeps the bridge's input open, as another of a host's children might.
		stdin, toBridge, err := os.Pipe()
		must(0, err)(t)
		fromBridge, stdout, err := os.Pipe()
		must(0, err)(t)
		host := repo.program("sh", "-c", `"$0" mcp; echo ended with $?`, binary)
		host.Dir, host.Stdin, host.Stdout = repo.dir, stdin, stdout
		must(0, host.Start())(t)
		_, _ = stdin.Close(), stdout.Close()
		must(0, fromBridge.SetReadDeadline(time.Now().Add(30*time.Second)))(t)
		replies := bufio.NewReader(fromBridge)
		fmt.Fprintln(toBridge, `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","clientInfo":{"name":"t"}}}`)
		must(replies.ReadString('\n'))(t)
		fmt.Fprintln(toBridge, `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"wait"}}`)
		hasLease := func() bool { return strings.Contains(repo.do(binary, "status", "--swarm", "shop"), "alive") }
		eventually(t, "the bridge waits", hasLease)
		if killParent {
			must(0, host.Process.Kill())(t)
		} else {
			toBridge.Close()
		}
		// The output ends only once the bridge has gone, which is well before its wait would have.
		if rest := string(must(io.ReadAll(replies))(t)); !killParent && !strings.HasSuffix(rest, "ended with 0\n") {
			t.Errorf("the bridge said: %s", rest)
		}
		_, _, _ = host.Wait(), toBridge.Close(), fromBridge.Close()
	}
}

// The page's first two commands install Ruche and start it. A function stands in for claude.
func TestTheManualsFiveCommandsGiveTwoAgents(t *testing.T) {
	page := string(must(os.ReadFile("../../../docs/agents.md"))(t))
	commands := strings.Split(regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindStringSubmatch(page)[1], "\n")
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("this needs bash")
	}
	if len(commands) != 5 || !strings.HasPrefix(commands[1], "ruche up") {
		t.Fatalf("the commands are %q", commands)
	}
	user := newShell(t).with("PATH=" + filepath.Dir(binary) + string(os.PathListSeparator) + os.Getenv("PATH"))
	user.up()
	repo := user.newRepository("shop")
	out := repo.do("bash", "-ec", "claude() { echo \"claude in $PWD\"; }\n"+strings.Join(commands[2:], "\n"))
	started := regexp.MustCompile("(?m)^claude in (.*)").FindAllStringSubmatch(out, -1)
	if len(started) != 2 {
		t.Fatalf("the commands printed:\n%s", out)
	}
	worktree{repo.shell, started[0][1]}.open("claude").call("assign", arguments{"subject": "Say hello"}, "Assigned")
	worktree{repo.shell, started[1][1]}.open("claude").call("take", nil, `is yours.*from claude,.*"Say hello"`)
}
