package admin

import (
	"cmp"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/node"
)

// This file hands over what init, join, restore and operator-token have made: to the saved context, or as an export.

// saveNode adds a node to the saved context. The node already exists, so a failure is only a warning.
//
// It keeps the operator's token out of the node's folder, which is the home of the Debian package's user. A copy of that folder
// would otherwise open the cluster even after the node had been removed and the CA replaced.
func saveNode(s *session.Session, id node.Identity, dataDir, operatorToken string) {
	path, _ := s.ContextPath()
	withheld := operatorToken != "" && isInFolder(path, dataDir)
	current := ""
	err := s.UpdateContext(func(known *contexts.Context) {
		cluster := known.Ensure(id.ClusterID)
		cluster.AddEndpoints(id.URL)
		cluster.CA = string(id.CA)
		cluster.OperatorToken = cmp.Or(operatorToken, cluster.OperatorToken)
		if withheld {
			cluster.OperatorToken = ""
		}
		known.Current = cmp.Or(known.Current, id.ClusterID)
		current = known.Current
	})
	switch {
	case err != nil:
		s.Notes.Line("warning: %v", err)
	case withheld:
		s.Notes.Line("The operator's token is not saved, since the context %s is inside the node's folder.", path)
	case current != id.ClusterID:
		s.Note("The current context is still cluster %s. To change it: ruche context use %s", current, id.ClusterID)
	}
}

// isInFolder reports whether a path, which need not exist, is under a folder, however either is spelt or linked.
func isInFolder(path, dir string) bool {
	inside, err := filepath.Rel(resolvePath(dir), resolvePath(path))
	return err == nil && filepath.IsLocal(inside)
}

// resolvePath makes a path absolute, and follows the links in as much of it as exists.
func resolvePath(path string) string {
	path, _ = filepath.Abs(path)
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolvePath(parent), filepath.Base(path))
	}
	return path
}

func exportFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("export", false, `print the cluster and the token for "ruche context import", and save neither here`)
}

// exportCredentials prints an export to standard output. The token may be empty.
func exportCredentials(s *session.Session, id node.Identity, operatorToken string) error {
	e := &contexts.Export{ClusterID: id.ClusterID, Endpoints: []string{id.URL}, CA: string(id.CA), OperatorToken: operatorToken}
	if err := e.Prepare(); err != nil {
		return err
	}
	return printExportFile(s.Streams, e)
}
