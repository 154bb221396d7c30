package contexts

import (
	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/pki"
)

// FollowRotations swaps the cluster's CA for its successor, if that CA has signed one of the rotations.
func (c *Cluster) FollowRotations(rotations []*api.CARotation) (changed bool) {
	ca, changed := pki.Follow([]byte(c.CA), rotations)
	c.CA = string(ca)
	return changed
}

// SaveRotations has every cluster in a context follow the rotations. It writes nothing unless one of them changes.
func SaveRotations(path string, rotations []*api.CARotation) error {
	known, err := Load(path)
	if err != nil || !known.followRotations(rotations) {
		return err
	}
	return Update(path, func(known *Context) { known.followRotations(rotations) })
}

func (c *Context) followRotations(rotations []*api.CARotation) (changed bool) {
	for _, cluster := range c.Clusters {
		changed = cluster.FollowRotations(rotations) || changed
	}
	return changed
}
