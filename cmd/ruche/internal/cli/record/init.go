package record

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/workload"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

const starterComment = `# Authority here counts once an operator approves it. "apply --prune" takes away any other.
# "ruche workload schema" describes every field.
`

func workloadInitCmd(s *session.Session) *cobra.Command {
	var kinds strings.Builder
	for _, kind := range workload.Kinds {
		fmt.Fprintf(&kinds, "\n  %-11s %s", kind.Name, kind.Summary)
	}
	cmd := &cobra.Command{
		Use:   "init [FILE]",
		Short: "Write a first record, from a few answers",
		Long: `Write a first record, to workload.yaml unless a FILE is named. At a terminal it asks for
what the flags leave out; elsewhere it takes the defaults. The kinds of swarm are:
` + kinds.String(),
		Example: "  ruche workload init\n  ruche workload init village.yaml --kind characters --swarm village --agents innkeeper,smith",
	}
	flags := cmd.Flags()
	flags.String("kind", "", "the `kind` of swarm (default fleet)")
	flags.String("agents", "", "the agents' `names`, with commas between")
	flags.String("queue", "", "a fleet's queue's `name` (default tasks)")
	force := flags.Bool("force", false, "replace FILE if it exists")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		q := &questions{Streams: s.Streams, ctx: cmd.Context(), typed: s.Typed}
		if output.IsTerminal(s.Stdin) && !s.WasTyped("kind") {
			s.Notes.Raw("The kinds of swarm are:" + kinds.String() + "\n")
		}
		kind, _ := workload.KindNamed(q.ask("kind", "Kind", workload.Kinds[0].Name, func(text string) error {
			_, err := workload.KindNamed(text)
			return err
		}))
		swarm := q.ask("swarm", "Swarm", cmp.Or(s.Swarm, wire.DefaultSwarm), cmdline.CheckName)
		agents := cmdline.NamesIn(q.ask("agents", "Agents", strings.Join(kind.Agents, ","), checkNames))
		queue := kind.Queue
		if queue != "" {
			queue = q.ask("queue", "Queue", queue, cmdline.CheckName)
		} else if s.WasTyped("queue") && q.err == nil {
			return refuse.Invalid("--queue is for a fleet; leave it out")
		}
		if q.err != nil {
			return q.err
		}
		path := cmdline.FirstOr(args, "workload.yaml")
		err := writeRecord(s, kind.Start(swarm, agents, queue), path, starterComment, *force)
		if err == nil && path != stdio.Dash && !s.JSON {
			s.Out.Line("Read it, and then run: %s", output.Command("ruche", "workload", "apply", path))
		}
		return err
	}
	return cmd
}

func checkNames(text string) (err error) {
	if len(cmdline.NamesIn(text)) == 0 {
		return cmdline.CheckName(text)
	}
	for _, name := range cmdline.NamesIn(text) {
		err = cmp.Or(err, cmdline.CheckName(name))
	}
	return err
}

// questions keeps its first error, and then asks no more.
type questions struct {
	*stdio.Streams
	ctx context.Context
	// typed holds the flags on the command line, which answer their questions.
	typed map[string]string
	err   error
}

// ask takes a flag's value, or else asks until the answer passes.
func (q *questions) ask(flag, question, usual string, check func(string) error) string {
	if answer, typed := q.typed[flag]; typed || !output.IsTerminal(q.Stdin) {
		if !typed {
			answer = usual
		}
		if err := check(answer); err != nil && q.err == nil {
			q.err = refuse.Invalid("--%s: %v", flag, err)
		}
		return answer
	}
	for q.err == nil {
		q.Notes.Raw(fmt.Sprintf("%s [%s]: ", question, output.Escape(usual, "")))
		var line string
		line, q.err = q.ReadLine(q.ctx)
		if errors.Is(q.err, io.EOF) {
			q.err = refuse.Invalid("the input ended before the last question, so nothing was written")
		}
		answer := cmp.Or(line, usual)
		err := check(answer)
		if err == nil {
			return answer
		}
		q.Notes.Line("%v", err)
	}
	return ""
}
