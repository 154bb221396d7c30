//go:build system && unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
)

func guardedTeam(t *testing.T) worktree {
	repo := team(t)
	repo.do(binary, "guard")
	return repo
}

func (w worktree) withVariables(variables ...string) worktree {
	return worktree{w.with(variables...), w.dir}
}

func (w worktree) openClaude() *terminal {
	return w.withVariables("CLAUDECODE=1").openTerminal("--client", "claude")
}

func hookOf(client, event string) string {
	return fmt.Sprintf(`echo '{"hook_event_name": "UserPromptSubmit"%s}' | "$0" hook %s`, event, client)
}

func TestTwoTerminalsInOneFolderAreTwoAgents(t *testing.T) {
	repo := guardedTeam(t)
	first, second := repo.openClaude(), repo.openClaude()
	first.call("claim", arguments{"paths": "a.txt"}, "You hold")
	// The second is known to be another before it has called any tool.
	second.expect(false, commitOf("a.txt"), "a.txt: claude has held")
	second.call("status", nil, `You are claude-2,.*claude: a.txt`)
	second.call("claim", arguments{"paths": "b.txt"}, "You hold")
	first.call("send", arguments{"to": "claude-2", "body": "Hello"}, `\ASent`)

	first.expect(true, commitOf("a.txt"), "")
	first.expect(false, commitOf("b.txt"), "b.txt: claude-2 has held")
	second.expect(true, commitOf("b.txt"), "")
	// A person commits for them both.
	repo.write("a.txt", "mine")
	repo.write("b.txt", "mine")
	repo.commit()

	second.expect(true, hookOf("claude", ""), "Unread messages: 1, from claude;")
	if out, _ := first.run(hookOf("claude", "")); out != "" {
		t.Errorf("the first terminal's hook said: %s", out)
	}
	second.expect(true, `"$0" whoami`, "claude-2")
	second.expect(false, `"$0" authority approve 1`, "ask your user")

	// A new session passes over the seat that was left empty for the one with work in it.
	first.call("release", nil, "Released: a.txt")
	first.kill()
	second.kill()
	repo.openClaude().call("status", nil, `You are claude-2,.*Your claims:\n- b.txt`)
	repo.openClaude().call("status", nil, `You are claude,`)
}

func TestSessionsThatStartTogetherEachGetAnAgentAndKeepItWhenResumed(t *testing.T) {
	repo := team(t).addWorktree("api")
	const count = 4
	start := func() (all [count]*terminal, names [count]string) {
		var calls sync.WaitGroup
		for i := range all {
			all[i] = repo.withVariables(fmt.Sprint("CLAUDE_CODE_SESSION_ID=", i)).openClaude()
		}
		for i, term := range all {
			calls.Go(func() { names[i] = regexp.MustCompile(`You are claude-api\S*`).FindString(term.say("status", nil)) })
		}
		calls.Wait()
		return all, names
	}
	all, names := start()
	for i, term := range all {
		term.call("claim", arguments{"paths": fmt.Sprint(i, ".txt")}, "You hold")
		term.kill()
	}
	all, resumed := start()
	for i, term := range all {
		term.call("list", arguments{"what": "claims"}, fmt.Sprintf(`%d in all.\n- [^\n]*: %d.txt`, count, i))
	}
	if agents := repo.do(binary, "agent", "list"); resumed != names || strings.Count(agents, "\nclaude-api") != count {
		t.Errorf("they were %q, then %q, and the agents are:\n%s", names, resumed, agents)
	}
}

// One Codex process starts a server for each thread, and tells a shell its thread in a variable.
func TestACodexSubagentIsAnAgentOfItsOwn(t *testing.T) {
	repo := guardedTeam(t)
	repo.do(binary, "setup", "codex")
	open := func(thread string) *coder {
		c := repo.open("codex")
		c.thread = thread
		return c
	}
	parent, child := open("root"), open("sub")
	parent.call("claim", arguments{"paths": "a.txt"}, "You hold")
	child.call("status", nil, "You are codex-2,")
	child.call("claim", arguments{"paths": "b.txt"}, "You hold")
	parent.call("send", arguments{"to": "codex-2", "body": "Hello"}, `\ASent`)

	inChild := repo.withVariables("CODEX_THREAD_ID=sub")
	inChild.do("sh", "-c", commitOf("b.txt"))
	if out, err := inChild.try("sh", "-c", commitOf("a.txt")); err == nil || !strings.Contains(out, "a.txt: codex has held") {
		t.Errorf("the commit gave %v: %s", err, out)
	}
	ofParent := repo.do("sh", "-c", hookOf("codex", `, "session_id": "root"`), binary)
	ofChild := repo.do("sh", "-c", hookOf("codex", `, "session_id": "root", "agent_id": "sub"`), binary)
	if ofParent != "" || !strings.Contains(ofChild, "Unread messages: 1") {
		t.Errorf("the hooks said %q and %q", ofParent, ofChild)
	}
	// Codex may start a thread's server again, and leave the old one running.
	open("sub").call("status", nil, `You are codex-2,.*Your claims:\n- b.txt`)
}

func TestASessionCommitsFromANestedWorktree(t *testing.T) {
	repo := guardedTeam(t)
	repo.do("git", "worktree", "add", "-q", ".claude/worktrees/x")
	repo.do("git", "worktree", "add", "-q", ".claude/worktrees/y")
	atRoot := repo.withVariables("CLAUDE_PROJECT_DIR=" + repo.dir)
	entered := atRoot.openClaude()
	started := worktree{atRoot.shell, filepath.Join(repo.dir, ".claude/worktrees/y")}.openClaude()
	entered.call("claim", arguments{"paths": filepath.Join(repo.dir, ".claude/worktrees/x/a.txt")}, "You hold a.txt")
	started.call("status", nil, "You are claude-y,")
	entered.expect(true, "cd .claude/worktrees/x && "+commitOf("a.txt"), "")
	started.expect(false, commitOf("a.txt"), "a.txt: claude has held")
}

func TestABridgeThatIsToldItsAgentCommitsItsOwnClaims(t *testing.T) {
	repo := guardedTeam(t)
	plain := repo.newRepository("plain")
	plain.do(binary, "guard")
	for _, w := range []worktree{repo, plain} {
		w.do(binary, "agent", "add", "alice")
		w.do(binary, "agent", "add", "bob")
		alice, bob := w.openTerminal("--as", "alice"), w.openTerminal("--as", "bob")
		alice.call("claim", arguments{"paths": "a.txt"}, "You hold")
		alice.expect(true, commitOf("a.txt"), "")
		bob.expect(false, commitOf("a.txt"), "a.txt: alice has held")

		twin := w.openTerminal("--as", "alice")
		twin.call("status", nil, "LEASE_HELD")
		alice.call("status", nil, "Your claims")
		alice.kill()
		twin.call("status", nil, "Your claims")
	}
	// A session passes over an agent of its worktree that someone has named.
	repo.openTerminal("--as", "claude").call("status", nil, "You are claude,")
	repo.openClaude().call("status", nil, "You are claude-2,")
}

func TestTheAgentsOfDeletedWorktreesAreRetired(t *testing.T) {
	repo := team(t)
	lead, working := repo.openClaude(), map[string]*terminal{}
	for _, name := range []string{"removed", "erased", "locked", "busy", "kept"} {
		working[name] = repo.addWorktree(name).openClaude()
		working[name].call("claim", arguments{"paths": name + ".txt"}, "You hold")
		if name != "busy" {
			working[name].kill()
		}
	}
	repo.do("git", "worktree", "lock", "../locked")
	repo.do("git", "worktree", "remove", "../removed")
	repo.do("git", "worktree", "remove", "../busy")
	must(0, os.RemoveAll(working["erased"].dir))(t)
	must(0, os.RemoveAll(working["locked"].dir))(t)

	lead.call("list", arguments{"what": "agents"}, `3 in all.\n- claude-busy: .*\n- claude-kept: .*\n- claude-locked: `)
	lead.call("claim", arguments{"paths": "removed.txt"}, "You hold")
	working["busy"].call("status", nil, "Your claims")
	working["busy"].kill()
	lead.call("list", arguments{"what": "agents"}, "2 in all")
	repo.addWorktree("removed").openClaude().call("status", nil, "You are claude-removed-2,")
}
