package node

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/secret"
)

// Init makes the data folder of a new cluster's first node. It needs no network.
func Init(s Settings) (id Identity, operatorToken string, err error) {
	f, err := s.folder()
	if err != nil {
		return Identity{}, "", err
	}
	if existing, err := load(f.dir); err == nil {
		return Identity{}, "", existing.occupied()
	} else if !errors.Is(err, ErrEmpty) {
		return Identity{}, "", err
	}
	f.ClusterID = strings.ToLower(rand.Text()[:16])
	if f.ca, err = pki.NewCA(f.ClusterID); err != nil {
		return Identity{}, "", err
	}
	if err := f.claim(); err != nil {
		return Identity{}, "", err
	}
	operatorToken = secret.New()
	genesis := fsm.Genesis(f.ClusterID, pki.Hash(f.ca.Cert), secret.Hash(operatorToken), f.member())
	if err := cluster.Found(f.dir, genesis); err != nil {
		return Identity{}, "", err
	}
	return f.identity(), operatorToken, f.save()
}

func (f *folder) occupied() error {
	return fmt.Errorf("data folder %s already holds node %s of cluster %s; start it with: ruche serve --data-dir %[1]s, "+
		"or use an empty folder", f.dir, f.Name, f.ClusterID)
}
