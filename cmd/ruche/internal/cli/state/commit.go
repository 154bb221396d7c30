package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/running"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/internal/refuse"
)

func commitCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "commit [FILE]",
		Short: "Apply several steps, all or nothing",
		Long: `Apply several steps, all or nothing, from a file or else from standard input.

The input is a JSON list of steps, or the API's own {"steps": [...]}. Each step is a
put, delete, send, finish, take, progress, claim or release, with that operation's fields:

  [
    {"put": {"key": "summary", "value": "Three pages", "parent": 0}},
    {"delete": {"key": "draft", "parent": 12}},
    {"finish": {"deliveryId": 4, "fence": 9, "outcome": "OUTCOME_COMPLETED"}},
    {"send": {"to": ["alice"], "body": "The summary is ready"}},
    {"take": {}}
  ]`,
		Example: `  ruche commit steps.json --idempotency-key summary-1 --as bob
  echo '[{"put": {"key": "plan", "value": "Draft", "parent": 0}}]' | ruche commit`,
	}
	meta := cmdline.GuardFlags(cmd)
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
		path := cmdline.FirstOr(args, stdio.Dash)
		text, err := s.ReadDocument(ctx, path)
		if err != nil {
			return err
		}
		req, err := parseSteps(text)
		if err != nil {
			return exit.WithHint(refuse.Invalid("%s: %v", stdio.SourceName(path), err), "see the format: ruche commit --help")
		}
		proto.Merge(req, &api.CommitRequest{Meta: meta})
		for _, step := range req.Steps {
			if finish := step.GetFinish(); finish != nil {
				running.Task{Delivery: finish.DeliveryId, Fence: finish.Fence}.FlushOutput(ctx)
			}
		}
		res, err := c.Commit(ctx, req)
		return s.Reply(res, err, func() {
			s.Out.Line("Committed%s:", view.Replayed(res.Header))
			for i, result := range res.Results {
				s.Out.Line("  %d. %s.", i+1, stepResult(result))
			}
		})
	})
	return cmd
}

// jsonPlace matches the start of protojson's errors, whose spacing varies on purpose.
var jsonPlace = regexp.MustCompile(`^proto:.(?:syntax error )?(?:\((line \d+):\d+\)(: ))?`)

func parseSteps(text string) (*api.CommitRequest, error) {
	switch start := strings.TrimSpace(text); {
	case start == "":
		return nil, errors.New("it is empty; give a JSON list of steps")
	case start[0] == '[':
		text = `{"steps":` + text + `}`
	}
	req := &api.CommitRequest{}
	if err := protojson.Unmarshal([]byte(text), req); err != nil {
		return nil, errors.New(jsonPlace.ReplaceAllString(err.Error(), "$1$2"))
	}
	return req, nil
}

func stepResult(result *api.StepResult) string {
	switch r := result.Result.(type) {
	case *api.StepResult_Put:
		return view.Written(r.Put.Entry)
	case *api.StepResult_Delete:
		return view.Deleted(r.Delete.Entry)
	case *api.StepResult_Send:
		return view.Sent(r.Send)
	case *api.StepResult_Finish:
		return view.Finished(r.Finish)
	case *api.StepResult_Take:
		taken := view.List(r.Take.Deliveries, func(d *api.Delivery) string { return fmt.Sprintf("delivery %d under fence %d", d.Id, d.Fence) })
		return "Took " + cmp.Or(taken, "nothing")
	case *api.StepResult_Claim:
		return view.Claimed(r.Claim)
	}
	return "Done"
}

func receiptCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "receipt IDEMPOTENCY_KEY",
		Short: "Show the result kept for an idempotency key",
		Long: `Show the result of your command that had this --idempotency-key. Finding none proves
nothing, since the command may still be on its way: repeat it with the same key.`,
		Example: "  ruche receipt task-42 --as alice",
		RunE: s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
			res, err := c.GetReceipt(ctx, &api.GetReceiptRequest{IdempotencyKey: args[0]})
			return s.Reply(res, err, func() {
				if res.Error != nil {
					s.Out.Line("%s was refused: %v", res.Operation, res.Error)
					return
				}
				s.Out.Line("%s applied, with this result:", res.Operation)
				s.Out.JSON(res.Result)
			})
		}),
	}
}
