package attach

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/ruchehq/ruche/api"
)

func TestASaveThatIsRefusedOrBreaksLeavesNoFile(t *testing.T) {
	outer := t.TempDir()
	folder := Folder{Path: filepath.Join(outer, "inner"), Replace: true}
	if err := os.Mkdir(folder.Path, 0o700); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"../outside", filepath.Join(outer, "outside"), "..", ""} {
		if err := folder.Save(&api.Attachment{Name: name}, strings.NewReader("text")); api.ReasonOf(err) != api.ReasonInvalid {
			t.Errorf("the name %q got %v", name, err)
		}
	}
	err := Folder{Path: outer, Replace: true}.Save(&api.Attachment{Name: "inner"}, strings.NewReader("text"))
	if api.ReasonOf(err) != api.ReasonInvalid {
		t.Errorf("the name of a folder got %v", err)
	}
	broken := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
	if err := folder.Save(&api.Attachment{Name: "file"}, broken); err == nil {
		t.Error("a broken download was saved")
	}
	inside, _ := os.ReadDir(folder.Path)
	beside, _ := os.ReadDir(outer)
	if len(inside) != 0 || len(beside) != 1 {
		t.Errorf("it left %v and %v", inside, beside)
	}
}

// onRead is a reader that is empty, and calls a function when it is reached.
type onRead func()

func (f onRead) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

func TestADownloadHasNoNameUntilItIsWhole(t *testing.T) {
	folder, file := Folder{Path: t.TempDir()}, &api.Attachment{Name: "file"}
	halfway := onRead(func() {
		if listed, _ := os.ReadDir(folder.Path); len(listed) > 0 {
			t.Errorf("a kill would leave %v", listed)
		}
		if err := os.WriteFile(folder.PathOf(file), []byte("theirs"), 0o600); err != nil {
			t.Fatal(err)
		}
	})
	err := folder.Save(file, io.MultiReader(strings.NewReader("half"), halfway))
	if kept, _ := os.ReadFile(folder.PathOf(file)); api.ReasonOf(err) != api.ReasonAlreadyExists || string(kept) != "theirs" {
		t.Errorf("a name that was taken meanwhile gave %v, and holds %q", err, kept)
	}
}
