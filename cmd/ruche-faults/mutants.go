package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/testbuild"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/trial"
)

const (
	// mutantSeeds is how many runs the checks get to catch a planted bug.
	mutantSeeds    = 6
	mutantDuration = 8 * time.Second
)

func buildCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "build PATH [MUTANT]",
		Short: "Build a ruche whose clock and disk can be faulted, from the checkout in this folder",
		Args:  cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			mutants, err := testbuild.Named(args[1:])
			if err != nil {
				return err
			}
			return testbuild.Build(cmd.Context(), args[0], mutants...)
		},
	}
}

func mutantsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "mutants [MUTANT...]",
		Short: "Plant bugs one at a time, and show that the checks catch each",
		Args:  cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, names []string) error {
			mutants, err := testbuild.Named(names)
			if err != nil {
				return err
			}
			if len(names) == 0 {
				mutants = testbuild.Mutants
			}
			if os.Geteuid() == 0 && slices.ContainsFunc(mutants, testbuild.Mutant.NeedsDisks) {
				if err := isolate(cmd.Context(), diskTools...); err != nil {
					return err
				}
			}
			return testMutants(cmd.Context(), mutants)
		},
	}
}

func testMutants(ctx context.Context, mutants []testbuild.Mutant) (err error) {
	for _, m := range mutants {
		caught, how, failure := testMutant(ctx, m)
		if failure != nil {
			return fmt.Errorf("%s: %w", m.Name, failure)
		}
		word := "caught"
		if !caught {
			word, err = "MISSED", errInvalid
		}
		fmt.Printf("%-25s%s  %s\n", m.Name, word, how)
	}
	return err
}

// testMutant builds and runs one mutant. The bug counts as caught only if one of its expected checks reports it.
func testMutant(ctx context.Context, m testbuild.Mutant) (caught bool, how string, err error) {
	if m.NeedsDisks() && os.Geteuid() != 0 {
		return false, "it shows only in a power cut, which needs root", nil
	}
	dir, err := os.MkdirTemp("", "ruche-mutant-")
	if err != nil {
		return false, "", err
	}
	defer os.RemoveAll(dir)
	o := trial.Options{Binary: filepath.Join(dir, "ruche"), Nodes: 3, Duration: mutantDuration, Faults: m.Faults, Disks: m.NeedsDisks()}
	o.Manifest = m.NeedsManifest()
	if err := testbuild.Build(ctx, o.Binary, m); err != nil {
		return false, "", err
	}
	for o.Seed = 1; o.Seed <= mutantSeeds; o.Seed++ {
		o.Dir = filepath.Join(dir, fmt.Sprint(o.Seed))
		result, err := trial.Run(ctx, o)
		if err != nil {
			return false, "", err
		}
		for _, failed := range result.Failed() {
			if slices.Contains(m.Checks, failed.Name) && len(failed.Violations) > 0 {
				return true, fmt.Sprintf("by %s, with seed %d: %.150s", failed.Name, o.Seed, failed.Violations[0]), nil
			}
		}
	}
	return false, fmt.Sprintf("%v saw nothing in %d runs", m.Checks, mutantSeeds), nil
}
