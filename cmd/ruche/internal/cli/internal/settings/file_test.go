package settings

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
)

func TestANewSliceOfPathsIsAKeyByItself(t *testing.T) {
	for _, text := range []string{"seeds: [a, /b]", "seeds: a,/b"} {
		folder := t.TempDir()
		c := &Settings{ConfigFile: filepath.Join(folder, "ruche.yaml")}
		if err := os.WriteFile(c.ConfigFile, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		cmd := &cobra.Command{}
		seeds := cmd.Flags().StringSlice("seeds", []string{"default"}, "a `file` of seeds")
		cmdline.FromEnvironment(cmd.Flags(), "seeds")
		if err := c.readConfigFile(cmd); err != nil || !slices.Equal(*seeds, []string{filepath.Join(folder, "a"), "/b"}) {
			t.Errorf("%s: got %q, %v", text, *seeds, err)
		}
	}
}
