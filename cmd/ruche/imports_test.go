package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// Imports point the way that a write flows, and an import by way of a third package counts too.
func TestImportsPointOneWay(t *testing.T) {
	const module, raft = "github.com/ruchehq/ruche/", "github.com/hashicorp/raft"
	const client, transport, cluster, fsm = module + "api/client", module + "transport", module + "cluster", module + "fsm"
	const archive = module + "internal/archive"
	barred := map[string][]string{
		module + "api": {raft, module},
		client:         {raft, transport, cluster, fsm, module + "internal/store", "go.opentelemetry.io"},
		transport:      {client},
		cluster:        {client, transport},
		fsm:            {raft, client, transport, cluster},
		// The storage packages know nothing of the rules or of the record types. Of each other, they know only the archive.
		archive:                    {raft, module},
		archive + "db":             {raft, module},
		fsm + "/internal/table":    {raft, module},
		fsm + "/internal/eventlog": {raft, module},
		fsm + "/internal/snapfile": {raft, module},
	}
	listed, err := exec.Command("go", "list", "-buildvcs=false", "-deps", "-f", `{{.ImportPath}} {{join .Deps " "}}`).Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(listed)) {
		paths := strings.Fields(line)
		if strings.HasPrefix(paths[0], module+"tests/") {
			t.Errorf("the product imports %s, which is only for tests", paths[0])
		}
		for _, prefix := range barred[paths[0]] {
			isBarred := func(path string) bool {
				return strings.HasPrefix(path, prefix) && (path != archive || paths[0] == module+"api")
			}
			if i := slices.IndexFunc(paths[1:], isBarred); i >= 0 {
				t.Errorf("%s depends on %s", paths[0], paths[1+i])
			}
		}
		delete(barred, paths[0])
	}
	for path := range barred {
		t.Errorf("%s was not listed", path)
	}
}
