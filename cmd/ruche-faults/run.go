package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/nemesis"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/trial"
)

var diskTools = []string{"mkfs.ext4", "fsfreeze", "fallocate"}

// campaign is a series of runs with consecutive seeds.
type campaign struct {
	trial.Options
	runs   int
	out    string
	asJSON bool
}

// summary is what --json prints.
type summary struct {
	Valid      bool            `json:"valid"`
	Operations int             `json:"operations"`
	Faults     int             `json:"faults"`
	Runs       []*trial.Result `json:"runs"`
}

func root() *cobra.Command {
	var about strings.Builder
	for _, f := range nemesis.Faults {
		fmt.Fprintf(&about, "\n  %-14s%s", f.Name, f.About)
	}
	c := &campaign{}
	cmd := &cobra.Command{
		Use:   "ruche-faults --binary PATH",
		Short: "Run a Ruche cluster under faults, and check what its clients saw",
		Long: `Start real nodes on this machine, run clients against all of them, inject faults on a
seeded schedule, heal, and check the history. It exits with 1 on a violation, on a check
that could not finish, or on too little work; and with 2 if the run could not be made.

The faults:` + about.String(),
		Example: "  ruche-faults --binary ./ruche\n  sudo ruche-faults --binary ./ruche --nodes 5 --disks --runs 10 --out runs",
		Args:    cobra.NoArgs, SilenceErrors: true, SilenceUsage: true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("seed") {
				c.Seed = rand.Uint64N(1_000_000)
			}
			return c.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&c.Binary, "binary", "", "`path` of the ruche to test")
	flags.IntVar(&c.Nodes, "nodes", 3, "3 or 5")
	flags.Uint64Var(&c.Seed, "seed", 0, "of the schedule; by default a random one")
	flags.DurationVar(&c.Duration, "duration", 30*time.Second, "how long new faults keep coming, in each run")
	flags.IntVar(&c.runs, "runs", 1, "how many runs, each with the next seed")
	flags.StringSliceVar(&c.Faults, "faults", nil, "only the faults with these `names`")
	flags.BoolVar(&c.Disks, "disks", false, "give each node a file system of its own, for power cuts; needs root")
	flags.BoolVar(&c.Namespaces, "namespaces", false, "give each node a network namespace, cut by nftables; needs root")
	flags.BoolVar(&c.Manifest, "manifest", false, "start every node from a manifest, under faults from the first start")
	flags.StringVar(&c.out, "out", "", "`folder` for each run's report, and a failure's history and logs; by default a temporary one")
	flags.BoolVar(&c.asJSON, "json", false, "print JSON, for programs")
	cobra.CheckErr(cmd.MarkFlagRequired("binary"))
	cmd.AddCommand(buildCommand(), mutantsCommand())
	return cmd
}

func (c *campaign) check() (err error) {
	if c.Nodes != 3 && c.Nodes != 5 {
		return fmt.Errorf("--nodes is %d; choose 3 or 5", c.Nodes)
	}
	if c.Duration <= 0 || c.runs < 1 {
		return errors.New("--duration and --runs must be above 0")
	}
	for _, name := range c.Faults {
		if !slices.ContainsFunc(nemesis.Faults, func(f nemesis.Fault) bool { return f.Name == name }) {
			return fmt.Errorf("there is no fault %q; --help lists them", name)
		}
	}
	if found, err := exec.LookPath(c.Binary); err == nil {
		c.Binary = found
	}
	c.Binary, err = filepath.Abs(c.Binary)
	return err
}

// prepare returns the folder for the runs.
func (c *campaign) prepare(ctx context.Context) (string, error) {
	var tools []string
	if c.Disks {
		tools = diskTools
	}
	if c.Namespaces {
		tools = append(tools, "nft", "nsenter")
	}
	if err := c.check(); err != nil {
		return "", err
	}
	dir, err := filepath.Abs(cmp.Or(c.out, os.TempDir()))
	if err != nil {
		return "", err
	}
	if tools != nil {
		if strings.HasPrefix(dir+"/", "/run/") {
			return "", errors.New("with --disks or --namespaces, /run is private and its files vanish; give another --out")
		}
		if err := isolate(ctx, tools...); err != nil {
			return "", err
		}
	}
	if c.out == "" {
		return os.MkdirTemp(dir, "ruche-faults-")
	}
	return dir, os.MkdirAll(dir, 0o755)
}

func (c *campaign) run(ctx context.Context) error {
	dir, err := c.prepare(ctx)
	if err != nil {
		return err
	}
	all := summary{Valid: true}
	for i := range c.runs {
		o := c.Options
		o.Seed += uint64(i)
		o.Dir = unusedPath(filepath.Join(dir, fmt.Sprintf("seed-%d-nodes-%d", o.Seed, o.Nodes)))
		result, err := trial.Run(ctx, o)
		if err != nil && all.Valid {
			return fmt.Errorf("seed %d: %w", o.Seed, err)
		}
		if err != nil {
			// An earlier run found a violation, which matters more than this error.
			fmt.Fprintf(os.Stderr, "seed %d: %v\n", o.Seed, err)
			break
		}
		printRun(result, i == 0)
		result.History = nil
		all.Valid = all.Valid && result.Valid
		all.Operations += result.Operations
		all.Faults += result.Faults
		all.Runs = append(all.Runs, result)
	}
	if c.asJSON {
		err = json.NewEncoder(os.Stdout).Encode(all)
	} else {
		_, err = fmt.Printf("%s: %d operations under %d faults. Reports are in %s\n", verdict(all.Valid), all.Operations, all.Faults, dir)
	}
	if !all.Valid {
		return errInvalid
	}
	return err
}

// unusedPath adds a number to a path that exists, so that a seed's second run does not overwrite its first.
func unusedPath(path string) string {
	for n, free := 2, path; ; n++ {
		if _, err := os.Lstat(free); err != nil {
			return free
		}
		free = fmt.Sprint(path, "-", n)
	}
}

func verdict(valid bool) string {
	if valid {
		return "valid"
	}
	return "NOT VALID"
}

// printRun prints one run's summary to standard error.
func printRun(r *trial.Result, first bool) {
	if first && len(r.LeftOut) > 0 {
		fmt.Fprintln(os.Stderr, "Left out:", strings.Join(r.LeftOut, "; "))
	}
	fmt.Fprintf(os.Stderr, "seed %d, %d nodes: %s; %d operations (%d succeeded), %d faults, %d epochs, "+
		"%d snapshots installed, %d starts from a checkpoint\n",
		r.Seed, r.Nodes, verdict(r.Valid), r.Operations, r.Succeeded, r.Faults, r.Epochs, r.Installs, r.ArchiveStarts)
	for _, failed := range r.Failed() {
		if failed.Unfinished != "" {
			fmt.Fprintf(os.Stderr, "  %s has no verdict: %s\n", failed.Name, failed.Unfinished)
		}
		for _, violation := range failed.Violations[:min(len(failed.Violations), 3)] {
			fmt.Fprintf(os.Stderr, "  %s: %s\n", failed.Name, violation)
		}
	}
}
