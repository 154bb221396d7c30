package settings

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/configfile"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// readConfigFile fills in the settings that neither a flag nor the environment gave.
func (c *Settings) readConfigFile(cmd *cobra.Command) error {
	if c.ConfigFile == "" {
		// The file may be what says who acts, so a misspelt shell variable must not drop it.
		if _, set := os.LookupEnv("RUCHE_CONFIG"); set || c.WasTyped("config") {
			return refuse.Invalid("--config or RUCHE_CONFIG is given but empty; name a file, or remove it")
		}
		return nil
	}
	settings, err := configfile.Read(c.ConfigFile)
	if err == nil {
		err = checkSettings(settings, Keys(cmd.Root()))
	}
	if err == nil {
		err = c.applySettings(settings, cmd.Flags())
	}
	if err != nil {
		return refuse.Invalid("%s", wire.HideTokens(fmt.Sprintf("config file %s: %v", c.ConfigFile, err)))
	}
	return nil
}

func (c *Settings) applySettings(settings []configfile.Setting, flags *pflag.FlagSet) error {
	folder, err := filepath.Abs(filepath.Dir(c.ConfigFile))
	if err != nil {
		return err
	}
	// An identity in a flag or a variable, even an empty one, overrides both of the file's identity keys.
	identityGiven := c.BlankIdentity() != ""
	for _, s := range settings {
		flag, isIdentity := flags.Lookup(s.Key), slices.Contains(cmdline.WhoFlags, s.Key)
		c.fileSaysWho = c.fileSaysWho || isIdentity
		// Another command may have a flag of the same name that is no setting.
		if flag == nil || flag.Annotations[cmdline.EnvAnnotation] == nil || flag.Changed || isIdentity && identityGiven {
			continue
		}
		if err := setFlag(flag, s, folder); err != nil {
			return s.Errorf("has a malformed value: %v", err)
		}
		flag.Changed = true
		c.fromFile = append(c.fromFile, fileSetting{s, flag.Value.String()})
	}
	return nil
}

// fileSetting is a key that took effect, and the value that its flag then had.
type fileSetting struct {
	configfile.Setting
	value string
}

func setFlag(flag *pflag.Flag, s configfile.Setting, folder string) (err error) {
	values := slices.Clone(s.Values)
	slice, isSlice := flag.Value.(pflag.SliceValue)
	if isSlice && !s.IsList {
		// The flag knows whether to split at commas.
		if err := flag.Value.Set(values[0]); err != nil {
			return err
		}
		values = slice.GetSlice()
	}
	placeholder, _ := pflag.UnquoteUsage(flag)
	for i, value := range values {
		if placeholder == "folder" || placeholder == "file" && value != stdio.Dash {
			values[i], err = resolvePath(folder, value)
			if err != nil {
				return err
			}
		}
	}
	if isSlice {
		return slice.Replace(values)
	}
	return flag.Value.Set(strings.Join(values, ","))
}

// resolvePath also expands ~/, since no shell has seen the path.
func resolvePath(folder, path string) (string, error) {
	if rest, ok := strings.CutPrefix(path+"/", "~/"); ok {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	if filepath.IsAbs(path) {
		return path, nil
	}
	return filepath.Join(folder, path), nil
}

// TraceToFile adds the file and key to a refusal that cites one of its settings.
// Addresses, names and paths are checked only where they are used.
func (c *Settings) TraceToFile(err error) error {
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok || refusal.Reason != api.ReasonInvalid {
		return err
	}
	cites := func(text string) bool { return strings.Contains(refusal.Message, text) }
	for _, s := range c.fromFile {
		quoted := slices.ContainsFunc(strings.Split(s.value, ","), func(v string) bool { return cites(strconv.Quote(strings.TrimSpace(v))) })
		if quoted || filepath.IsAbs(s.value) && cites(s.value) || strings.HasPrefix(refusal.Message, "--"+s.Key+" ") {
			return fmt.Errorf("%w (%q is set on line %d of %s)", err, s.Key, s.Line, c.ConfigFile)
		}
	}
	return err
}
