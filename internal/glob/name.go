package glob

import (
	"slices"
	"strings"
)

// fileNames have no extension, and are files wherever they are found. The state machine goes by
// this list, so a change to it needs a new feature level.
var fileNames = []string{
	"AUTHORS", "Brewfile", "CHANGELOG", "CODEOWNERS", "COPYING", "Caddyfile", "Containerfile", "Dockerfile", "GNUmakefile",
	"Gemfile", "Jenkinsfile", "Justfile", "LICENCE", "LICENSE", "Makefile", "NOTICE", "Pipfile", "Podfile", "Procfile",
	"README", "Rakefile", "VERSION", "Vagrantfile", "gradlew", "justfile", "makefile", "mvnw",
	".dockerignore", ".editorconfig", ".gitattributes", ".gitignore", ".gitmodules", ".npmrc", ".nvmrc",
}

func lastSegment(pattern string) string {
	return pattern[strings.LastIndex(pattern, "/")+1:]
}

// NamesFile reports whether a pattern ends in a name such as Makefile.
func NamesFile(pattern string) bool {
	return slices.Contains(fileNames, lastSegment(pattern))
}

// LooksLikeFolder reports whether a pattern ends in a name with neither a wildcard nor an extension.
func LooksLikeFolder(pattern string) bool {
	name := lastSegment(pattern)
	return name == "" || IsPlain(name) && !strings.Contains(name[1:], ".")
}

// Fold puts a pattern's Latin, Greek and Cyrillic letters in lower case. It leaves later scripts
// alone: Unicode still adds to those, and builds with different tables must agree.
func Fold(pattern string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case 'A' <= r && r <= 'Z':
			return r - 'A' + 'a'
		case 0xC0 <= r && r <= 0x52F, 0x1E00 <= r && r <= 0x1FFF:
			return []rune(strings.ToLower(string(r)))[0]
		}
		return r
	}, pattern)
}
