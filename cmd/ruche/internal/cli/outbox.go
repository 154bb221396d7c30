package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/offline/outbox"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

func (a *app) continuityOutbox() *cobra.Command {
	return &cobra.Command{
		Use:     "outbox",
		Short:   "List what is queued on this machine, with no cluster",
		Example: "  ruche continuity outbox",
		RunE: func(*cobra.Command, []string) error {
			box, err := a.box()
			if err != nil {
				return err
			}
			entries, err := box.Entries()
			if err != nil {
				return err
			}
			table := output.Table{{"ENTRY", "CALLER", "QUEUED", "STATE", "COMMAND"}}
			for _, e := range entries {
				state := "queued"
				if !e.SendTime.IsZero() {
					state = "may have applied"
				}
				table.Add(e.Number, e.Owner, e.QueueTime.Local().Format(time.DateTime), state, e)
			}
			return a.print(map[string]any{"entries": append([]*outbox.Entry{}, entries...)}, func() { a.out.List(table, "Nothing is queued.") })
		},
	}
}

func (a *app) continuityDrop() *cobra.Command {
	return &cobra.Command{
		Use:     "drop ENTRY",
		Short:   "Take an entry out of the outbox, and print it whole",
		Example: "  ruche continuity drop 3 > dropped.json",
		RunE: func(_ *cobra.Command, args []string) error {
			box, err := a.box()
			if err != nil {
				return err
			}
			return box.Drop(number(args[0]), func(e *outbox.Entry) error {
				if !e.SendTime.IsZero() {
					a.note("warning: it was sent with no answer, so it may have applied")
				}
				a.out.JSON(e)
				return a.out.Err()
			})
		},
	}
}
