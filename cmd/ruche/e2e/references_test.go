//go:build system && unix

package e2e

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	codeBlock      = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```")
	link           = regexp.MustCompile(`\]\(([^):]+)\)`)
	heading        = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchor    = regexp.MustCompile(`[^\pL\pN _-]`)
	repositoryPath = regexp.MustCompile("`((?:\\.ci|api|cluster|cmd|docs|fsm|internal|packaging|testdata|transport)/[\\w./-]+)`")
	makeTarget     = regexp.MustCompile("(?m)(?:^|`)make ([a-z-]+)")
)

// anchors names a page's headings as GitHub does.
func anchors(page string) (all []string) {
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		all = append(all, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return all
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	repository, pages, listed := os.DirFS(repositoryRoot), manual(t), map[string]bool{"README.md": true}
	for name, page := range pages {
		for _, match := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
			file, anchor, _ := strings.Cut(match[1], "#")
			target := name
			if file != "" {
				target = path.Join(path.Dir(name), file)
			}
			if _, err := fs.Stat(repository, target); err != nil {
				t.Errorf("%s links to %s: %v", name, match[1], err)
			} else if anchor != "" && !slices.Contains(anchors(string(must(fs.ReadFile(repository, target))(t))), anchor) {
				t.Errorf("%s links to %s, and there is no such heading", name, match[1])
			}
			listed[target] = listed[target] || name == "README.md"
		}
	}
	for name := range pages {
		if !listed[name] {
			t.Errorf("the README does not link to %s", name)
		}
	}
}

func TestTheManualNamesWhatTheRepositoryHas(t *testing.T) {
	repository := os.DirFS(repositoryRoot)
	makefile := string(must(fs.ReadFile(repository, "Makefile"))(t))
	for name, page := range manual(t) {
		for _, match := range makeTarget.FindAllStringSubmatch(page, -1) {
			if !strings.Contains(makefile, "\n"+match[1]+":") {
				t.Errorf("%s: there is no make %s", name, match[1])
			}
		}
		sources := ""
		for _, match := range repositoryPath.FindAllStringSubmatch(page, -1) {
			if _, err := fs.Stat(repository, path.Clean(match[1])); err != nil {
				t.Errorf("%s: %v", name, err)
			} else if path.Ext(match[1]) == ".go" {
				sources += string(must(fs.ReadFile(repository, match[1]))(t))
			}
		}
		for _, block := range codeBlock.FindAllStringSubmatch(page, -1) {
			if block[1] == "go" && !strings.Contains(sources, block[2]) {
				t.Errorf("%s shows code that is in none of the files that it names:\n%s", name, block[2])
			}
		}
	}
}
