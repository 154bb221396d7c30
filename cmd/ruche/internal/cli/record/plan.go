package record

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/workload"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/grant"
	"github.com/ruchehq/ruche/internal/refuse"
)

func consentFlags(cmd *cobra.Command) *api.Consent {
	consent, flags := &api.Consent{}, cmd.Flags()
	flags.BoolVar(&consent.ApproveAuthority, "approve-authority", false, "approve all the authority that the record states")
	flags.BoolVar(&consent.Prune, "prune", false,
		"remove its agents' other groups and grants, and the throttles, queue settings and schedules that it no longer states")
	flags.BoolVar(&consent.RevokeUnlisted, "revoke-unlisted", false, "revoke, for good, every agent that it does not list, enrolled ones too")
	return consent
}

// withRecord reads the record before it connects, and checks discovery before it runs the verb.
func withRecord(s *session.Session, run func(context.Context, *client.Client, *workload.Record) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		r, err := readRecord(cmd.Context(), s, args[0])
		if err != nil {
			return err
		}
		return s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, _ []string) error {
			contract, err := c.Describe(ctx, &api.DescribeRequest{})
			if err != nil {
				return err
			}
			if missing := r.MissingFeatures(contract); len(missing) > 0 {
				return exit.WithHint(refuse.With(api.ReasonUnavailableOperation,
					"the record requires %s, which this cluster lacks, so nothing changed", output.Commas(missing)),
					"%s lists the features", s.Suggest("describe"))
			}
			return run(ctx, c, r)
		})(cmd, args)
	}
}

func workloadPlanCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "plan RECORD",
		Short:   "Show what apply would change",
		Example: "  ruche workload plan workload.yaml\n  ruche workload plan workload.yaml --prune",
	}
	consent := consentFlags(cmd)
	cmd.RunE = withRecord(s, func(ctx context.Context, c *client.Client, r *workload.Record) error {
		w := r.Workload()
		res, err := c.PlanWorkload(ctx, &api.PlanWorkloadRequest{Workload: w, Consent: consent})
		return s.Reply(res, err, func() { showPlan(s, w, res.Plan, "Apply would make %s to swarm %s:") })
	})
	return cmd
}

// withheldBy is in the order in which they are shown.
var withheldBy = []struct {
	flag  string
	kinds []api.ChangeKind
}{
	{"--approve-authority", []api.ChangeKind{api.ChangeKind_CHANGE_KIND_APPROVE_GRANT}},
	{"--prune", []api.ChangeKind{
		api.ChangeKind_CHANGE_KIND_LEAVE_GROUP, api.ChangeKind_CHANGE_KIND_REMOVE_GRANT, api.ChangeKind_CHANGE_KIND_WITHDRAW_REQUEST,
		api.ChangeKind_CHANGE_KIND_REMOVE_SCHEDULE, api.ChangeKind_CHANGE_KIND_RESET_QUEUE, api.ChangeKind_CHANGE_KIND_REMOVE_THROTTLE,
	}},
	{"--revoke-unlisted", []api.ChangeKind{api.ChangeKind_CHANGE_KIND_REVOKE_AGENT}},
}

func showPlan(s *session.Session, w *api.Workload, plan *api.Plan, heading string) {
	if len(plan.GetChanges()) == 0 {
		s.Out.Line("Nothing to change in swarm %s.", s.Swarm)
	} else {
		s.Out.Line(heading, output.Plural(len(plan.Changes), "change", "changes"), s.Swarm)
	}
	for _, change := range plan.GetChanges() {
		s.Out.Line("  %s", changeText(change, w))
	}
	for _, by := range withheldBy {
		if changes := ofKind(plan.GetWithheld(), by.kinds...); len(changes) > 0 {
			s.Out.Line("Only with %s:", by.flag)
			for _, change := range changes {
				s.Out.Line("  %s", changeText(change, w))
			}
		}
	}
	if more := int(plan.GetWithheldCount()) - len(plan.GetWithheld()); more > 0 {
		s.Out.Line("And %d more that need one of those flags.", more)
	}
}

func ofKind(changes []*api.Change, kinds ...api.ChangeKind) []*api.Change {
	return slices.DeleteFunc(slices.Clone(changes), func(c *api.Change) bool { return !slices.Contains(kinds, c.Kind) })
}

func changeText(c *api.Change, w *api.Workload) string {
	granted := grant.Text(c.Grant.GetAction(), c.Grant.GetPattern())
	if c.RequestState != api.RequestState_REQUEST_STATE_UNSPECIFIED {
		granted += fmt.Sprintf(" (request %d was %s)", c.RequestId, output.Enum(c.RequestState))
	} else if c.RequestId != 0 {
		granted += fmt.Sprintf(" (request %d)", c.RequestId)
	}
	texts := map[api.ChangeKind]string{
		api.ChangeKind_CHANGE_KIND_CREATE_SWARM:     "+ create the swarm",
		api.ChangeKind_CHANGE_KIND_KEEP_RECORD:      "~ keep this record as the swarm's",
		api.ChangeKind_CHANGE_KIND_ADD_AGENT:        "+ " + c.Agent + ": add, with no grants",
		api.ChangeKind_CHANGE_KIND_REVOKE_AGENT:     "- " + c.Agent + ": revoke",
		api.ChangeKind_CHANGE_KIND_JOIN_GROUP:       "+ " + c.Agent + ": join group " + c.Group,
		api.ChangeKind_CHANGE_KIND_LEAVE_GROUP:      "- " + c.Agent + ": leave group " + c.Group,
		api.ChangeKind_CHANGE_KIND_REQUEST_GRANT:    "? " + c.Agent + ": request " + granted,
		api.ChangeKind_CHANGE_KIND_WITHDRAW_REQUEST: "- " + c.Agent + ": withdraw " + granted,
		api.ChangeKind_CHANGE_KIND_APPROVE_GRANT:    "+ " + c.Agent + ": grant " + granted,
		api.ChangeKind_CHANGE_KIND_REMOVE_GRANT:     "- " + c.Agent + ": remove grant " + granted,
		api.ChangeKind_CHANGE_KIND_SET_THROTTLE:     "~ throttle " + c.Name + ": set to " + statedLimits(w, c.Name),
		api.ChangeKind_CHANGE_KIND_REMOVE_THROTTLE:  "- throttle " + c.Name + ": remove",
		api.ChangeKind_CHANGE_KIND_SET_QUEUE:        "~ queue " + c.Name + ": " + statedQueue(w, c.Name),
		api.ChangeKind_CHANGE_KIND_RESET_QUEUE:      "- queue " + c.Name + ": remove its throttles, and resume it",
		api.ChangeKind_CHANGE_KIND_SET_SCHEDULE:     "~ schedule " + c.Name + ": " + statedSchedule(w, c.Name),
		api.ChangeKind_CHANGE_KIND_REMOVE_SCHEDULE:  "- schedule " + c.Name + ": remove",
	}
	return cmp.Or(texts[c.Kind], "  "+c.Agent+": "+output.Enum(c.Kind))
}

func statedLimits(w *api.Workload, name string) string {
	for _, t := range w.Throttles {
		if t.Name == name {
			return view.Limits(&api.Throttle{Concurrency: t.Concurrency, Rate: t.Rate, Per: t.Per, PerKey: t.PerKey})
		}
	}
	return "what the record states"
}

func statedQueue(w *api.Workload, name string) string {
	for _, q := range w.Queues {
		if q.Queue != name {
			continue
		}
		text := "set its throttles to " + cmp.Or(output.Commas(q.Throttles), "none")
		if q.GetPaused() {
			text += "; paused"
		} else if q.Paused != nil {
			text += "; not paused"
		}
		return text
	}
	return "set as stated"
}

func statedSchedule(w *api.Workload, name string) string {
	for _, each := range w.Schedules {
		if each.Name != name {
			continue
		}
		text := fmt.Sprintf("set to %s (%s), to send to %s as the operator",
			each.Cron, cmp.Or(each.TimeZone, "UTC"), output.Brief(output.Commas(each.Send.GetTo())))
		if each.Paused {
			text += "; paused"
		}
		return text
	}
	return "set as stated"
}
