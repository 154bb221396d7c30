package cli

import "regexp"

// tokenPattern matches the tokens and invites that Ruche makes, but not a name such as ruche_data.
var tokenPattern = regexp.MustCompile(`(?i)ruche_(invite_[\w-]{26,}|[a-z2-7]{26})`)

// hideTokens is for a message that may repeat a token which was pasted in the wrong place.
func hideTokens(message string) string {
	return tokenPattern.ReplaceAllString(message, "ruche_…")
}
