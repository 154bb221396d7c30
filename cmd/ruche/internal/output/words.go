package output

import (
	"strconv"
	"strings"
)

// Commas joins words with commas.
func Commas(words []string) string {
	return strings.Join(words, ", ")
}

// Plural returns a count with its noun.
func Plural(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return strconv.Itoa(n) + " " + many
}
