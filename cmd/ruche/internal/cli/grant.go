package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/grant"
)

const grantHelp = `A grant is ACTION=PATTERN, or ACTION alone for everything. The actions are send, read,
write, take, claim and review. A pattern is a glob after agent:, group:, queue:, key:,
path: or name:, in which * matches any run of characters and ? any one. A path: is read
as in a claim, where * stays within one folder and ** does not; path:* is every path.`

func grantFlag(cmd *cobra.Command, grants *[]*api.Grant, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) error {
		parsed, err := grant.Parse(text)
		*grants = append(*grants, parsed)
		return err
	})
}

func grantList(grants []*api.Grant) string {
	texts := make([]string, len(grants))
	for i, g := range grants {
		texts[i] = grant.Text(g.Action, g.Pattern)
	}
	return commas(texts)
}

// sayGrants shows what a new agent may do, since the default grants are wide. It leaves standard output to the token.
func (a *app) sayGrants(whoHas string, grants []*api.Grant) {
	if len(grants) == 0 {
		a.notes.Line("%s no grants.", whoHas)
		return
	}
	a.notes.Line("%s these grants: %s.", whoHas, grantList(grants))
	if slices.ContainsFunc(grants, func(g *api.Grant) bool { return g.Pattern == grant.Everything }) {
		a.notes.Line("A grant with no pattern covers the whole swarm. --grant gives narrower ones.")
	}
}

// authorityFlags adds what a new agent starts with.
func authorityFlags(cmd *cobra.Command, groups *[]string, grants *[]*api.Grant, none *bool) {
	cmd.Flags().StringSliceVar(groups, "group", nil, "join a `group` (repeatable)")
	grantFlag(cmd, grants, "grant", "give this `grant`, in place of the default ones (repeatable)")
	cmd.Flags().BoolVar(none, "no-grants", false, "give no grants at all")
	cmd.MarkFlagsMutuallyExclusive("grant", "no-grants")
}
