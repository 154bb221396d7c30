package coding

import (
	"slices"
	"testing"

	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/process"
)

// ended returns a process that is not running.
func ended(n int) process.ID {
	return process.ID{PID: -n}
}

func TestWhichSeatASessionTakes(t *testing.T) {
	seat := func(n int, host process.ID, live bool, threads ...string) Record {
		s := contexts.SeatOf("c", n)
		return Record{Origin: Origin{Host: host, SessionID: string(s)}, Seat: s, Agent: string(s), Live: live, Threads: threads}
	}
	newcomer := Record{Origin: Origin{Host: ended(9)}}
	for name, test := range map[string]struct {
		own     Record
		others  []Record
		working string
		want    contexts.Seat
	}{
		"the first that no live session has": {newcomer, []Record{seat(1, ended(1), true), seat(3, ended(3), false)}, "", "c#2"},
		"one where work was left":            {newcomer, []Record{seat(1, ended(1), false), seat(2, ended(2), false)}, "c#2", "c#2"},
		"its own host's, before another's work": {
			Record{Origin: Origin{Host: ended(2)}}, []Record{seat(1, ended(1), false), seat(2, ended(2), false)}, "c", "c#2",
		},
		"that of the conversation that it resumes": {
			Record{Origin: Origin{Host: ended(1), SessionID: "c#2"}}, []Record{seat(1, ended(1), false), seat(2, ended(2), false)}, "c", "c#2",
		},
		"that of its thread": {
			Record{Threads: []string{"b"}}, []Record{seat(1, ended(1), false, "a"), seat(2, ended(1), false, "b")}, "c", "c#2",
		},
		"not that of a working model whose bridge has crashed": {newcomer, []Record{seat(1, process.Parent(), false)}, "c", "c#2"},
	} {
		v := SeatQuery{Client: "c", Working: map[string]bool{test.working: true}}
		if got := v.choose(test.own, test.others); got != test.want {
			t.Errorf("%s: it takes %s, want %s", name, got, test.want)
		}
	}
}

func TestWhoseACommitIs(t *testing.T) {
	claude, codex := []string{"claude"}, []string{"codex"}
	session := func(agent, client string, host int, root string, threads ...string) Record {
		origin := Origin{Client: client, Host: ended(host), Root: root, GitDir: root + "/.git"}
		if client == "claude" {
			origin.SessionID = "id-" + agent
		}
		return Record{Origin: origin, Agent: agent, Threads: threads, Live: true}
	}
	records := []Record{
		session("one", "claude", 1, "/r"), session("two", "claude", 2, "/r"), session("cursor", "cursor", 4, "/r"),
		session("parent", "codex", 3, "/r", "p"), session("child", "codex", 3, "/r", "c"),
	}
	for name, test := range map[string]struct {
		caller  Caller
		want    []string
		certain bool
	}{
		"after /clear": {
			Caller{Ancestors: []process.ID{ended(7), ended(2)}, Clients: claude, SessionID: "new", Root: "/r"}, []string{"two"}, true,
		},
		"in a sandbox":            {Caller{Clients: claude, SessionID: "id-two", Root: "/r"}, []string{"two"}, true},
		"both":                    {Caller{Clients: claude, SessionID: "new", HostPID: -2, Root: "/r"}, []string{"two"}, true},
		"in a nested worktree":    {Caller{Ancestors: []process.ID{ended(1)}, Root: "/r/.claude/worktrees/x"}, []string{"one"}, true},
		"a model in any worktree": {Caller{Ancestors: []process.ID{ended(1)}, Clients: claude, Root: "/s"}, []string{"one"}, true},
		"a script in another":     {Caller{Ancestors: []process.ID{ended(1)}, Root: "/s"}, nil, false},
		"a subagent": {
			Caller{Ancestors: []process.ID{ended(3)}, Clients: codex, Thread: "c", Root: "/r"}, []string{"child"}, true,
		},
		"one with no call yet": {Caller{Ancestors: []process.ID{ended(3)}, Clients: codex, Thread: "d", Root: "/r"}, nil, true},
		"Codex run by Claude": {
			Caller{
				Ancestors: []process.ID{ended(3), ended(1)}, Clients: slices.Concat(claude, codex), SessionID: "id-one",
				Thread: "p", Root: "/r",
			},
			[]string{"parent"}, true,
		},
		"Cursor's terminal": {Caller{Clients: []string{"cursor"}, Root: "/r"}, []string{"cursor"}, false},
		"a person":          {Caller{Ancestors: []process.ID{ended(7)}, Root: "/r"}, nil, false},
	} {
		test.caller.GitDir = test.caller.Root + "/.git"
		own, certain := test.caller.Identify(records)
		var got []string
		for _, r := range own {
			got = append(got, r.Agent)
		}
		if !slices.Equal(got, test.want) || certain != test.certain {
			t.Errorf("%s: it is of %v (certain: %t), want %v (%t)", name, got, certain, test.want, test.certain)
		}
	}
}

func TestRecordsDoNotPileUp(t *testing.T) {
	folder := Folder(t.TempDir())
	for range 3 {
		idle, acting := New(Origin{}), New(Origin{})
		idle.Open(folder)
		acting.Open(folder)
		acting.ActsAs(Swarm{}, "ann")
		idle.Close()
		acting.Close()
	}
	if records := folder.Records(); len(records) != 1 || records[0].Live {
		t.Errorf("the records are %+v", records)
	}
}
