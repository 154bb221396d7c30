package repo

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/guard"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/worktree"
)

// settingStrict is set if a commit that cannot be checked is refused.
const settingStrict = "strict"

func guardCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "guard",
		Short: "Refuse commits that change another agent's claimed paths",
		Long: `Install a pre-commit check that refuses changes to paths that another agent has claimed,
deletes and both sides of a rename included. It keeps any hook that is there, and
core.hooksPath. "git commit --no-verify" skips it.

If the cluster cannot be reached, the check says so and lets the commit through; with
--strict it refuses.`,
		Example: "  ruche guard\n  ruche guard --strict\n  ruche guard remove",
		Args:    cmdline.NoSuchCommand,
	}
	strict := cmd.Flags().Bool("strict", false, "also refuse a commit that cannot be checked")
	cmd.RunE = inWorktree(func(ctx context.Context, tree *worktree.Tree) error {
		if cmd.Flags().Changed("strict") {
			if err := tree.Set(ctx, settingStrict, strconv.FormatBool(*strict)); err != nil {
				return err
			}
		}
		hook, err := installGuard(ctx, s, tree)
		return s.Reply(map[string]any{"hook": hook.Path, "strict": isStrict(tree)}, err, func() {})
	})
	cmd.AddCommand(&cobra.Command{
		Use: "check", Short: "Check the staged changes, as the hook does", Example: "  ruche guard check",
		RunE: inWorktree(func(ctx context.Context, tree *worktree.Tree) error { return checkStaged(ctx, s, tree) }),
	}, cmdline.Standalone(&cobra.Command{
		Use: "remove", Short: "Take the check out again", Example: "  ruche guard remove",
		RunE: inWorktree(func(ctx context.Context, tree *worktree.Tree) error { return removeGuard(ctx, s.Streams, tree) }),
	}))
	return cmd
}

func inWorktree(run func(context.Context, *worktree.Tree) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		tree, err := worktree.Find(cmd.Context(), ".")
		if err != nil {
			return exit.AsInvalid(err)
		}
		return run(cmd.Context(), tree)
	}
}

func isStrict(tree *worktree.Tree) bool {
	return worktree.IsTrue(tree.Setting(settingStrict))
}

func hookOf(ctx context.Context, tree *worktree.Tree) (guard.Hook, error) {
	dir, err := tree.HooksDir(ctx)
	return guard.HookIn(dir), err
}

func installGuard(ctx context.Context, s *session.Session, tree *worktree.Tree) (guard.Hook, error) {
	hook, err := hookOf(ctx, tree)
	if err == nil {
		err = hook.Install()
	}
	if err == nil {
		err = tree.Set(ctx, guard.Setting, executablePath(s.Streams))
	}
	if err != nil {
		return hook, err
	}
	if !s.JSON {
		whenDown := "it warns and lets the commit through (--strict refuses)"
		if isStrict(tree) {
			whenDown = "it refuses the commit"
		}
		s.Out.Line("The guard is in %s. If the cluster is down, %s.", hook.Path, whenDown)
	}
	if tree.Holds(hook.Path) {
		s.Notes.Line("Each worktree has its own copy of that hook, so commit it; it does nothing for those who lack Ruche.")
	}
	if hook.Husky {
		s.Notes.Line("Git runs no hook in a new worktree until husky is installed there, as by npm install.")
	}
	for _, each := range append(tree.Others(ctx), tree) {
		if theirs, err := hookOf(ctx, each); err == nil && !theirs.IsInstalled() {
			s.Notes.Line("warning: %s has hooks of its own, and no guard yet; run ruche guard there", each.Root)
		} else if err == nil && !theirs.WillRun() {
			s.Notes.Line("warning: the guard will not run in %s until husky is installed there", each.Root)
		}
	}
	if s.RepositoryOf(tree) == nil {
		s.Notes.Line("This repository is not set up, so the guard goes by RUCHE_AS or RUCHE_TOKEN; see: ruche setup --help")
	}
	return hook, nil
}

// removeGuard leaves a hook that other repositories may share. Without the setting, it does nothing here.
func removeGuard(ctx context.Context, std *stdio.Streams, tree *worktree.Tree) error {
	hook, err := hookOf(ctx, tree)
	if err == nil && tree.Owns(hook.Path) {
		err = hook.Remove()
	}
	if err == nil {
		err = tree.Set(ctx, guard.Setting, "")
	}
	return std.Reply(map[string]any{"hook": hook.Path}, err, func() { std.Out.Line("The guard is off in every worktree of this repository.") })
}
