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
