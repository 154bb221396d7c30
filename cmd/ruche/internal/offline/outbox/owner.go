package outbox

import (
	"maps"
	"slices"

	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/internal/secret"
)

// Operator is the operator's value of [Owner.Agent]. No agent's key equals it, since those include a swarm.
const Operator = "@operator"

// TokenHash returns the short hash that identifies a token in an [Owner].
func TokenHash(token string) string {
	return secret.HexHash(token)[:16]
}

// OwnerIn returns whose a token is, as far as the saved context knows.
func OwnerIn(known *contexts.Context, token string) Owner {
	owner := Owner{Token: TokenHash(token)}
	// A restored cluster shares its agents' tokens with the one before, so the current one comes last, and wins.
	for _, id := range append(slices.Collect(maps.Keys(known.Clusters)), known.Current) {
		cluster := known.Clusters[id]
		if cluster == nil {
			continue
		}
		if cluster.OperatorToken == token {
			owner.Cluster, owner.Agent = id, Operator
		}
		for key, held := range cluster.Agents {
			if held == token {
				owner.Cluster, owner.Agent = id, key
			}
		}
	}
	return owner
}
