package repo

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/bridge"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/edit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/process"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/binding"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/host"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/worktree"
	"github.com/ruchehq/ruche/internal/refuse"
)

// setup is one run of ruche setup.
type setup struct {
	*session.Session
	host                        host.Host
	options                     host.Options
	tree                        *worktree.Tree
	instructions, guard, dryRun bool
}

func setupCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "setup claude|codex|cursor",
		Short: "Connect a coding agent to this repository's swarm",
		Long: `Connect Claude Code, Codex or Cursor to this repository's swarm. Run it once for each
client, in any worktree; it is safe to run again.

The first run makes a swarm for the repository, or joins the one that --swarm names. From
then on, each session gets its own agent when it first calls a tool. Tokens
stay in the saved context. The client's config gains one entry, and keeps the rest.

It acts as the operator, unless RUCHE_ENROLMENT_TOKEN and --swarm are given.`,
		Example: `  ruche setup claude --hooks --guard
  ruche setup codex --instructions --dry-run
  ruche setup cursor --project --swarm shop`,
		ValidArgsFunction: cobra.FixedCompletions(host.Names(), cobra.ShellCompDirectiveNoFileComp),
	}
	run, flags := &setup{Session: s}, cmd.Flags()
	flags.BoolVar(&run.options.Hooks, "hooks", false, "also add hooks that tell the model of messages while it works")
	flags.BoolVar(&run.instructions, "instructions", false, "also add a few lines to CLAUDE.md or AGENTS.md")
	flags.BoolVar(&run.guard, "guard", false, "also run ruche guard")
	flags.BoolVar(&run.options.Project, "project", false, "change the config files in this worktree, to commit, instead of your own")
	flags.BoolVar(&run.dryRun, "dry-run", false, "show the changes, and make none")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		run.host, err = host.Named(args[0])
		if err != nil {
			return err
		}
		run.tree, err = worktree.Find(cmd.Context(), ".")
		if err != nil {
			return refuse.Invalid("%v; run this in the repository that the agents will share", err)
		}
		run.options.Root, run.options.Program = run.tree.Root, "ruche"
		if !run.options.Project {
			run.options.Program = executablePath(s.Streams)
		}
		// This may be what moves the repository to another cluster.
		run.IgnoreRepository()
		if !run.WasTyped("swarm") && run.EnrolmentToken() == "" {
			// RUCHE_SWARM may be set to watch some other repository.
			run.Swarm = ""
		}
		if run.EnrolmentToken() != "" {
			if err := run.RefuseTyped("while RUCHE_ENROLMENT_TOKEN is set", cmdline.WhoFlags...); err != nil {
				return err
			}
		}
		if run.instructions {
			run.options.Instructions = bridge.Instructions
		}
		return run.run(cmd.Context())
	}
	return cmd
}

func (s *setup) run(ctx context.Context) error {
	files, err := s.host.Plan(s.options)
	if err != nil {
		return refuse.Invalid("%v; nothing was changed", err)
	}
	if s.dryRun {
		return s.preview(files)
	}
	r, agent, err := s.register(ctx)
	if err != nil {
		return err
	}
	// A running client may have written its file meanwhile.
	files, err = s.host.Plan(s.options)
	if err != nil {
		return err
	}
	for _, f := range files {
		if err := f.Save(); err != nil {
			return err
		}
	}
	err = s.Print(map[string]any{"swarm": r.Swarm, "agent": agent, "files": fileList(files)}, func() { s.summarise(r, agent, files) })
	if err == nil && s.guard {
		_, err = installGuard(ctx, s.Session, s.tree)
	}
	return err
}

func fileList(files []*edit.File) (list []map[string]any) {
	for _, f := range files {
		list = append(list, map[string]any{"path": f.Path, "changed": f.Changed(), "diff": f.Diff()})
	}
	return list
}

func (s *setup) preview(files []*edit.File) error {
	swarm := cmp.Or(s.Swarm, s.tree.Setting(binding.SettingSwarm))
	return s.Print(map[string]any{"swarm": swarm, "agent": "", "files": fileList(files)}, func() {
		s.Out.Line("Would give this worktree an agent for %s, in %s.", s.host.Title, cmp.Or(swarm, "a new swarm"))
		for _, f := range files {
			if f.Changed() {
				s.Out.Line("Would change %s:", f.Path)
				s.Out.Text(f.Diff())
			} else {
				s.Out.Line("Would leave %s as it is.", f.Path)
			}
		}
		if s.guard {
			s.Out.Line("Would install the pre-commit guard.")
		}
	})
}

func (s *setup) summarise(r *binding.Repository, agent string, files []*edit.File) {
	s.Out.Line("%s is agent %s in this worktree. Every other worktree, and every further session, gets an agent of its own.",
		s.host.Title, agent)
	for _, f := range files {
		if f.Changed() {
			s.Out.Line("Changed %s.", f.Path)
		}
	}
	if s.options.Project || s.instructions {
		s.Out.Line("Commit what changed in this worktree, so that the others have it. It holds no token.")
	}
	if s.options.Hooks && s.host.Advice != "" {
		s.Out.Line("%s", s.host.Advice)
	}
	s.Out.Line("Restart %s if it is running. Commands in this repository now use swarm %s; watch it with: ruche status",
		s.host.Title, r.Swarm)
	if !s.options.Hooks && !s.instructions {
		s.Out.Line("With --hooks, a model hears of messages while it works. --instructions reminds it to claim before it edits.")
	}
}

// executablePath returns how others are to run this ruche.
func executablePath(std *stdio.Streams) string {
	path, temporary, err := process.Executable()
	if err != nil {
		return "ruche"
	}
	if temporary {
		std.Notes.Line("warning: go run made this ruche, and will remove it; run this again after: go install ./cmd/ruche")
	}
	return path
}

// forWorktreeAgent explains why --endpoints, --ca and --swarm are refused for a worktree's agent.
const forWorktreeAgent = "without --as or a token, since a worktree's agent stays with its repository's cluster and swarm"
