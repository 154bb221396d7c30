package wire

import "regexp"

// tokenPattern matches the tokens and invites that Ruche makes, but not a name such as ruche_data.
var tokenPattern = regexp.MustCompile(`(?i)ruche_(invite_[\w-]{26,}|[a-z2-7]{26})`)

// FindToken returns where something that looks like a token begins, or -1. Commands depend on it.
func FindToken(text string) int {
	if found := tokenPattern.FindStringIndex(text); found != nil {
		return found[0]
	}
	return -1
}

// HideTokens is for a message that may repeat a token which was pasted in the wrong place.
func HideTokens(message string) string {
	return tokenPattern.ReplaceAllString(message, "ruche_…")
}
