package unnamed

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestAFileHasNoNameUntilItIsLinked(t *testing.T) {
	for way, create := range map[string]func(string) (*os.File, error){"best": Create, "portable": createAndRemove} {
		dir := t.TempDir()
		file, err := create(dir)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		_, err = file.WriteString("text")
		if listed, _ := os.ReadDir(dir); err != nil || len(listed) > 0 {
			t.Errorf("the %s way gave %v, and left %v", way, err, listed)
		}
		path := filepath.Join(dir, "name")
		err = Link(file, path)
		if again := Link(file, path); !errors.Is(again, fs.ErrExist) {
			t.Errorf("the %s way gave %v for a name that is taken", way, again)
		}
		if content, _ := os.ReadFile(path); err != nil || string(content) != "text" {
			t.Errorf("the %s way gave %v, and saved %q", way, err, content)
		}
	}
}
