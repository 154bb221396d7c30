package output

import (
	"strconv"
	"strings"
)

func Commas(words []string) string {
	return strings.Join(words, ", ")
}

func Plural(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return strconv.Itoa(n) + " " + many
}
