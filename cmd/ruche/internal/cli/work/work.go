// Package work has the verbs that send, read, take and finish single messages and tasks, and that search their history.
// It runs no program.
package work

import (
	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
)

// Commands returns the "Messages and work" section of the help, in order.
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{
		sendCmd(s), inboxCmd(s), readCmd(s), ackCmd(s), cursorCmd(s), takeCmd(s), progressCmd(s),
		finishCmd(s), declineCmd(s), deliveriesCmd(s), messageCmd(s), downloadCmd(s), logsCmd(s), historyCmd(s),
	}
}
