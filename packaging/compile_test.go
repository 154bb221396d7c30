//go:build system && linux

package packaging

import (
	"strings"
	"testing"
)

// A package that can see fsm's generic tables compiles them again, which takes longer than its own code.
func TestOnlyFSMCompilesItsTables(t *testing.T) {
	dependOnSources(t)
	root := in("..")
	for line := range strings.Lines(root.run(t, "go", "list", "-export", "-f", "{{.Name}} {{.Export}}", "./fsm", "./cluster", "./transport")) {
		name, archive, _ := strings.Cut(strings.TrimSpace(line), " ")
		if has := strings.Contains(root.run(t, "go", "tool", "nm", archive), "fsm/internal/table.(*Table["); has != (name == "fsm") {
			t.Errorf("package %s holds the code of fsm's tables: %v", name, has)
		}
	}
}
