// Package state has the verbs for shared state: keys, commits, conflicts and events. It never picks a write's parent for the user.
package state

import (
	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
)

// Commands returns the "Shared state" section of the help, in order.
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{
		getCmd(s), putCmd(s), deleteCmd(s), keysCmd(s), commitCmd(s), conflictCmd(s), receiptCmd(s), watchCmd(s),
	}
}
