package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/workload"
	"github.com/ruchehq/ruche/cmd/ruche/internal/readiness"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

func (a *app) check() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [RECORD]",
		Short: "Prove the cluster's twelve rules, and warn of what is unsafe",
		Long: `Exercise each of the rules R1 to R12 against the live cluster, refusals included, and
print the evidence. It works in a scratch swarm, which it then removes. It also warns of
one voter, an even count of them, no recent backup, and an upgrade that is not finished.

With a RECORD, the cluster must also have the features that it requires, and a swarm that
differs from it is a warning. A record's evidence can cite the digest that --json gives.`,
		Example:           "  ruche check\n  ruche check workload.yaml --json > check.json",
		ValidArgsFunction: completeFiles,
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var record *workload.Record
		if len(args) > 0 {
			if record, err = a.readRecord(cmd.Context(), args[0]); err != nil {
				return err
			}
		} else if err := a.refuseTyped("without a RECORD, since the check makes a swarm of its own", "swarm"); err != nil {
			return err
		}
		a.swarm = ""
		a.ignoreRepository()
		return a.connected(operatorOnly, func(ctx context.Context, c *client.Client, _ []string) error {
			return a.runCheck(ctx, c, record)
		})(cmd, args)
	}
	return cmd
}

func (a *app) runCheck(ctx context.Context, c *client.Client, record *workload.Record) error {
	config := a.target
	endpoint, contract, err := identify(ctx, config)
	if err != nil {
		return err
	}
	url := wire.CompleteURL(endpoint)
	config.Endpoints = []string{url}
	others := slices.DeleteFunc(safeForToken(ctx, config, contract), func(other string) bool { return other == url })
	target := readiness.Target{Operator: c, URL: url, Nodes: others, Token: config.Token, CA: config.CA}
	report, err := readiness.Run(ctx, target, func(rule readiness.Rule) { a.showRule(rule) })
	if err == nil && record != nil {
		err = checkRecord(ctx, c, record, contract, report)
	}
	if err != nil {
		return err
	}
	report.Seal()
	if err := a.print(report, func() { a.showReport(report) }); err != nil || report.Passed {
		return err
	}
	var failed []string
	for _, rule := range report.Rules {
		if !rule.Passed {
			failed = append(failed, rule.ID)
		}
	}
	if record != nil && len(report.Record.MissingFeatures) > 0 {
		failed = append(failed, "the features "+commas(report.Record.MissingFeatures))
	}
	return refuse.With(reasonNotReady, "the cluster is not ready; it failed on %s", commas(failed))
}

func checkRecord(ctx context.Context, c *client.Client, r *workload.Record, contract *api.DescribeResponse, report *readiness.Report) error {
	report.Record = &readiness.Record{Swarm: r.Swarm, Digest: r.Digest(), MissingFeatures: r.MissingFeatures(contract)}
	report.Passed = report.Passed && len(report.Record.MissingFeatures) == 0
	res, err := c.PlanWorkload(ctx, &api.PlanWorkloadRequest{Meta: &api.Meta{Swarm: r.Swarm}, Workload: r.Workload()})
	if api.ReasonOf(err) == api.ReasonInvalid {
		report.Warn("the record cannot be applied: %v", err)
		return nil
	} else if err != nil {
		return err
	}
	changes, withheld := len(res.Plan.GetChanges()), int(res.Plan.GetWithheldCount())
	unapproved := len(ofKind(res.Plan.GetWithheld(), api.ChangeKind_CHANGE_KIND_APPROVE_GRANT))
	if report.Record.Applied = changes == 0; changes > 0 {
		report.Warn("applying the record would make %s to swarm %s; see ruche workload plan", plural(changes, "change", "changes"), r.Swarm)
	}
	if unapproved > 0 {
		report.Warn("the record states %s that no operator has approved; see ruche workload plan", plural(unapproved, "grant", "grants"))
	}
	if withheld > unapproved {
		report.Warn("swarm %s has agents, groups or grants beyond the record; see ruche workload plan", r.Swarm)
	}
	return nil
}

func (a *app) showRule(rule readiness.Rule) {
	if a.json {
		return
	}
	verdict := "FAILED"
	if rule.Passed {
		verdict = "passed"
	}
	a.out.Line("%-3s  %s  %s", rule.ID, verdict, rule.Title)
	for _, line := range rule.Evidence {
		a.out.Line("       - %s", line)
	}
}

func (a *app) showReport(report *readiness.Report) {
	a.out.Gap()
	a.out.Line("Cluster %s, epoch %d, schema %s.", report.ClusterID, report.Epoch, report.SchemaDigest)
	for _, warning := range report.Warnings {
		a.out.Line("warning: %s", warning)
	}
	if report.Passed {
		a.out.Line("All %d rules hold.", len(report.Rules))
	}
}
