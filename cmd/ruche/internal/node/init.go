package node

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/internal/store"
)

// Credentials is a node's identity, with a new operator's token.
type Credentials struct {
	Identity
	OperatorToken string
}

// Init makes the data folder of a new cluster's first node. It needs no network.
func Init(s Settings) (Credentials, error) {
	f, err := s.emptyFolder()
	if err != nil {
		return Credentials{}, err
	}
	return f.bootstrap(secret.New(), func(genesis *store.Batch) error { return cluster.Bootstrap(f.dir, f.ID, genesis) })
}

// Restore is Init for a cluster that starts with a backup's state. load is called once the folder is known to be empty, and is
// given a folder for the archive. If it fails, nothing is left. Unless keepTokens is set, the backup's tokens are held until an
// operator admits them. The operator's token is a new one, unless tokenFile names a file that has it.
func Restore(s Settings, keepTokens bool, tokenFile string, load func(workDir string) (*cluster.State, error)) (Credentials, error) {
	f, err := s.emptyFolder()
	operatorToken := secret.New()
	if err == nil && tokenFile != "" {
		operatorToken, err = readOperatorToken(tokenFile)
	}
	if err != nil {
		return Credentials{}, err
	}
	isNew, workDir := !f.has("."), filepath.Join(f.dir, restoreFolder)
	if err := os.RemoveAll(workDir); err != nil {
		return Credentials{}, err
	}
	state, err := load(workDir)
	if err != nil {
		if isNew {
			// This removes only an empty folder.
			_ = os.Remove(f.dir)
		}
		return Credentials{}, err
	}
	defer state.Close()
	return f.bootstrap(operatorToken, func(genesis *store.Batch) error {
		return cluster.BootstrapFromState(f.dir, state, genesis.Genesis, keepTokens)
	})
}

func (s Settings) emptyFolder() (*folder, error) {
	f, err := s.folder()
	if err != nil {
		return nil, err
	}
	if existing, err := load(f.dir); err == nil {
		return nil, existing.errOccupied()
	} else if !errors.Is(err, ErrEmpty) {
		return nil, err
	}
	return f, nil
}

func (f *folder) bootstrap(operatorToken string, write func(genesis *store.Batch) error) (founded Credentials, err error) {
	f.ClusterID = newClusterID()
	f.ca, err = pki.NewCA(f.ClusterID)
	if err != nil {
		return founded, err
	}
	if err := f.prepare(); err != nil {
		return founded, err
	}
	founded = Credentials{f.identity(), operatorToken}
	if err := write(fsm.Genesis(f.ClusterID, pki.Hash(f.ca.Cert), secret.Hash(founded.OperatorToken), f.member())); err != nil {
		return Credentials{}, err
	}
	return founded, f.save()
}

func newClusterID() string {
	return strings.ToLower(rand.Text()[:16])
}

func (f *folder) errOccupied() error {
	return fmt.Errorf("data folder %s already holds node %s of cluster %s; start it with: ruche serve --data-dir %[1]s, "+
		"or use an empty folder", f.dir, f.Name, f.ClusterID)
}
