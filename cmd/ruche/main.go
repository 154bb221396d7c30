// Ruche coordinates swarms of agents and workers. This one program runs the
// nodes and talks to them; see "ruche help".
package main

import (
	"os"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli"
)

func main() {
	os.Exit(cli.Main())
}
