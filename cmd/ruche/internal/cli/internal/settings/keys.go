package settings

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/configfile"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/spelling"
	"github.com/ruchehq/ruche/internal/wire"
)

// checkSettings finds what is wrong with a file whichever command runs.
func checkSettings(settings []configfile.Setting, known map[string]*pflag.Flag) error {
	identity := ""
	for _, s := range settings {
		flag := known[s.Key]
		if flag == nil {
			return unknownKey(s, slices.Sorted(maps.Keys(known)))
		}
		if _, isSlice := flag.Value.(pflag.SliceValue); s.IsList && !isSlice && s.Key != "endpoints" {
			return s.Errorf("takes one value, not a list")
		}
		// Refuse a token here, since later errors would print the value.
		if wire.FindToken(strings.Join(s.Values, " ")) >= 0 {
			return s.Errorf("holds a token; %s", useTokenFile)
		}
		if slices.Contains(cmdline.WhoFlags, s.Key) {
			if identity != "" {
				return s.Errorf("and %q both say who acts; keep one", identity)
			}
			identity = s.Key
		}
	}
	return nil
}

const useTokenFile = `put the token in a file of its own, and give that file's path as "token-file"`

func unknownKey(s configfile.Setting, keys []string) error {
	limits := slices.Sorted(maps.Keys(cmdline.LimitUsage))
	// The key may have been written as its variable, such as RUCHE_DATA_DIR.
	key := strings.TrimPrefix(spelling.Plain(s.Key), "ruche")
	switch near := spelling.Nearest(key, slices.Concat(keys, limits, []string{"token", "enrolment-token", "context", "config"})); {
	case slices.Contains(keys, near):
		return s.Errorf("is no setting; %s", spelling.DidYouMean(strconv.Quote(near)))
	case slices.Contains(limits, near):
		return s.Errorf("is no setting: the cluster keeps its limits, so that every node agrees; use: ruche admin limits --%s VALUE", near)
	case near == "config":
		return s.Errorf("is no setting; one config file cannot name another")
	case near == "context" || near == "enrolment-token":
		return s.Errorf("is no setting; set %s in the environment", cmdline.VariableOf(near))
	case near == "token" || strings.HasSuffix(key, "token"):
		return s.Errorf("is no setting; %s", useTokenFile)
	}
	return s.Errorf("is no setting; the keys are %s", output.Commas(keys))
}

// Keys returns the keys of a config file. They come from every command, so that one file serves all.
func Keys(cmd *cobra.Command) map[string]*pflag.Flag {
	found := map[string]*pflag.Flag{}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Annotations[cmdline.EnvAnnotation] != nil && flag.Name != "config" {
			found[flag.Name] = flag
		}
	})
	for _, sub := range cmd.Commands() {
		maps.Copy(found, Keys(sub))
	}
	return found
}
