package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
)

// ErrNoCluster is the error for a folder in which Run has yet to create a cluster.
var ErrNoCluster = errors.New("there is no cluster")

// Saved is what a folder says of its cluster, which may or may not be running.
type Saved struct {
	URLs                   []string
	OperatorToken, LogPath string
}

// Read changes nothing, and takes no lock.
func Read(dir string) (Saved, error) {
	var p layout
	if err := contexts.ReadJSON(filepath.Join(dir, layoutFile), &p); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Saved{}, err
	}
	if p.OperatorToken == "" {
		return Saved{}, fmt.Errorf("%w in %s", ErrNoCluster, dir)
	}
	saved := Saved{OperatorToken: p.OperatorToken, LogPath: filepath.Join(dir, logFile)}
	for i := range min(p.Nodes, maxNodes) {
		saved.URLs = append(saved.URLs, "http://"+p.settings(dir, i).ClientAddr)
	}
	return saved, nil
}

var errPrepared = errors.New("the cluster is prepared")

// Prepare is Run, but stops the cluster as soon as it is ready. It does not call o.Ready.
func Prepare(ctx context.Context, o Options) (prepared Cluster, err error) {
	o.Ready = func(c Cluster) error {
		prepared = c
		return errPrepared
	}
	switch err := Run(ctx, o); {
	case errors.Is(err, errPrepared):
		return prepared, nil
	case err != nil:
		return Cluster{}, err
	}
	return Cluster{}, ctx.Err()
}
