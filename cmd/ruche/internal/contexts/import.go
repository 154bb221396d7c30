package contexts

import (
	"cmp"
	"fmt"
)

// Import merges a checked export, or else changes nothing. It reports whether the agent's token took the place of another.
func (c *Context) Import(e *Export, use bool) (replaced bool, err error) {
	if old := c.Clusters[e.ClusterID]; old != nil {
		// Anyone can claim a cluster's id. With a CA of their own, they would be sent its saved tokens.
		if !old.agreesOnCA(e) {
			return false, fmt.Errorf("cluster %s is already saved with a different CA", e.ClusterID)
		}
		// A cluster has one such token, and the export may be the older of the two.
		if !use && old.OperatorToken != "" && e.OperatorToken != "" && old.OperatorToken != e.OperatorToken {
			return false, fmt.Errorf("cluster %s is already saved with a different operator's token", e.ClusterID)
		}
	}
	cluster := c.Ensure(e.ClusterID)
	cluster.AddEndpoints(e.Endpoints...)
	cluster.CA = cmp.Or(cluster.CA, e.CA)
	cluster.OperatorToken = cmp.Or(e.OperatorToken, cluster.OperatorToken)
	if agent := e.Agent; agent != nil {
		replaced = cmp.Or(cluster.Agents[agent.Key], agent.Token) != agent.Token
		cluster.Agents[agent.Key] = agent.Token
	}
	if use || c.Clusters[c.Current] == nil {
		c.Current = e.ClusterID
	}
	return replaced, nil
}

func (c *Cluster) agreesOnCA(e *Export) bool {
	if c.CA == "" || e.CA == "" {
		// A cluster on loopback needs no CA, so it may have been saved without its own.
		return c.CA == e.CA || AllLoopback(c.Endpoints) && AllLoopback(e.Endpoints)
	}
	ca, err := CleanCA(c.CA)
	return err == nil && ca == e.CA
}
