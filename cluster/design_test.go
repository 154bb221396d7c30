package cluster_test

import (
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestTheDesignPageNamesRealTestsAndStories(t *testing.T) {
	declared, found := regexp.MustCompile(`(?m)^func ((?:Test|Fuzz)\w+)\(`), map[string]bool{}
	for _, folder := range []string{
		"../api/client", "../cluster", "../cmd", "../fsm", "../internal", "../packaging", "../transport", "../testdata/scenarios",
	} {
		err := filepath.WalkDir(folder, func(path string, _ fs.DirEntry, err error) error {
			if filepath.Base(path) == "node_modules" {
				return fs.SkipDir
			}
			found[filepath.Base(path)] = true
			if strings.HasSuffix(path, "_test.go") {
				for _, match := range declared.FindAllSubmatch(readFile(t, path), -1) {
					found[string(match[1])] = true
				}
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	named := regexp.MustCompile("`((?:Test|Fuzz)\\w+|\\w+\\.txt)`").FindAllSubmatch(readFile(t, "../docs/design.md"), -1)
	if len(named) == 0 {
		t.Fatal("the page names no test")
	}
	for _, match := range named {
		if !found[string(match[1])] {
			t.Errorf("docs/design.md names %s, which does not exist", match[1])
		}
	}
}
