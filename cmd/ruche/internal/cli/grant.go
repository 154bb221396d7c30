package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/show"
	"github.com/ruchehq/ruche/internal/refuse"
)

const grantHelp = `A grant is ACTION=PATTERN, or ACTION alone for everything. The actions are send, read,
write, take, claim and review. A pattern is a glob after agent:, group:, queue:, key:,
path: or name:, in which * matches any run of characters and ? any one. A path: is read
as in a claim, where * stays within one folder and ** does not; path:* is every path.`

func parseGrant(text string) (*api.Grant, error) {
	name, pattern, narrowed := strings.Cut(text, "=")
	if !narrowed {
		pattern = "*"
	}
	action := api.Action(api.Action_value["ACTION_"+strings.ToUpper(name)])
	if action == api.Action_ACTION_UNSPECIFIED {
		return nil, refuse.Invalid("%s is no grant; write ACTION=PATTERN, such as write=key:docs/*, "+
			"with the action send, read, write, take, claim or review", refuse.Quote(text))
	}
	return &api.Grant{Action: action, Pattern: pattern}, nil
}

func grantFlag(cmd *cobra.Command, grants *[]*api.Grant, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) error {
		grant, err := parseGrant(text)
		*grants = append(*grants, grant)
		return err
	})
}

// grantText writes a grant as parseGrant reads it.
func grantText(action api.Action, pattern string) string {
	if pattern == "*" {
		return show.Word(action)
	}
	return show.Word(action) + "=" + pattern
}

func grantList(grants []*api.Grant) string {
	texts := make([]string, len(grants))
	for i, grant := range grants {
		texts[i] = grantText(grant.Action, grant.Pattern)
	}
	return commas(texts)
}

// authorityFlags adds what a new agent starts with.
func authorityFlags(cmd *cobra.Command, groups *[]string, grants *[]*api.Grant, none *bool) {
	cmd.Flags().StringSliceVar(groups, "group", nil, "join a `group` (repeatable)")
	grantFlag(cmd, grants, "grant", "give this `grant`, in place of the default ones (repeatable)")
	cmd.Flags().BoolVar(none, "no-grants", false, "give no grants at all")
	cmd.MarkFlagsMutuallyExclusive("grant", "no-grants")
}
