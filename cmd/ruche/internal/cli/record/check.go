package record

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/dialer"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/workload"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/readiness"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

func checkCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [RECORD]",
		Short: "Prove the cluster's twelve rules, and warn of what is unsafe",
		Long: `Exercise each of the rules R1 to R12 against the live cluster, refusals included, and
print the evidence. It works in a scratch swarm, which it then removes. It also warns of
one voter, an even count of them, no recent backup, and an upgrade that is not finished.

With a RECORD, the cluster must also have the features that it requires, and a swarm that
differs from it is a warning. A record's evidence can cite the digest that --json gives.`,
		Example: "  ruche check\n  ruche check workload.yaml --json > check.json",
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var record *workload.Record
		if len(args) > 0 {
			record, err = readRecord(cmd.Context(), s, args[0])
			if err != nil {
				return err
			}
		} else if err := s.RefuseTyped("without a RECORD, since the check makes a swarm of its own", "swarm"); err != nil {
			return err
		}
		s.Swarm = ""
		s.IgnoreRepository()
		return s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, _ []string) error {
			return runCheck(ctx, s, c, record)
		})(cmd, args)
	}
	return cmd
}

func runCheck(ctx context.Context, s *session.Session, c *client.Client, record *workload.Record) error {
	config := s.Target
	endpoint, contract, err := dialer.Identify(ctx, config, "")
	if err != nil {
		return err
	}
	url := wire.CompleteURL(endpoint)
	config.Endpoints = []string{url}
	others := slices.DeleteFunc(dialer.SafeForToken(ctx, config, contract), func(other string) bool { return other == url })
	target := readiness.Target{Operator: c, URL: url, Nodes: others, Token: config.Token, CA: config.CA}
	report, err := readiness.Run(ctx, target, func(rule readiness.Rule) { showRule(s.Streams, rule) })
	if err == nil && record != nil {
		err = checkRecord(ctx, c, record, contract, report)
	}
	if err != nil {
		return err
	}
	report.SetDigest()
	if err := s.Print(report, func() { showReport(s.Out, report) }); err != nil || report.Passed {
		return err
	}
	var failed []string
	for _, rule := range report.Rules {
		if !rule.Passed {
			failed = append(failed, rule.ID)
		}
	}
	if record != nil && len(report.Record.MissingFeatures) > 0 {
		failed = append(failed, "the features "+output.Commas(report.Record.MissingFeatures))
	}
	return refuse.With(exit.ReasonNotReady, "the cluster is not ready; it failed on %s", output.Commas(failed))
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
	report.Record.Applied = changes == 0
	if changes > 0 {
		report.Warn("applying the record would make %s to swarm %s; see ruche workload plan",
			output.Plural(changes, "change", "changes"), r.Swarm)
	}
	if unapproved > 0 {
		report.Warn("the record states %s that no operator has approved; see ruche workload plan", output.Plural(unapproved, "grant", "grants"))
	}
	if withheld > unapproved {
		report.Warn("swarm %s has agents, groups or grants beyond the record; see ruche workload plan", r.Swarm)
	}
	return nil
}

func showRule(std *stdio.Streams, rule readiness.Rule) {
	if std.JSON {
		return
	}
	verdict := "FAILED"
	if rule.Passed {
		verdict = "passed"
	}
	std.Out.Line("%-3s  %s  %s", rule.ID, verdict, rule.Title)
	for _, line := range rule.Evidence {
		std.Out.Line("       - %s", line)
	}
}

func showReport(out *output.Printer, report *readiness.Report) {
	out.BlankLine()
	out.Line("Cluster %s, epoch %d, schema %s.", report.ClusterID, report.Epoch, report.SchemaDigest)
	for _, warning := range report.Warnings {
		out.Line("warning: %s", warning)
	}
	if report.Passed {
		out.Line("All %d rules hold.", len(report.Rules))
	}
}
