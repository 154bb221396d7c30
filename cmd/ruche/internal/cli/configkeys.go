package cli

import (
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ruchehq/ruche/cmd/ruche/internal/format/configfile"
	"github.com/ruchehq/ruche/internal/wire"
)

// settingFlags returns the keys of a config file. They come from every command, so that one file serves all.
func settingFlags(cmd *cobra.Command) map[string]*pflag.Flag {
	found := map[string]*pflag.Flag{}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Annotations[variable] != nil && flag.Name != "config" {
			found[flag.Name] = flag
		}
	})
	for _, sub := range cmd.Commands() {
		maps.Copy(found, settingFlags(sub))
	}
	return found
}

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
		// Later errors would repeat the value.
		if wire.FindToken(strings.Join(s.Values, " ")) >= 0 {
			return s.Errorf("holds a token; %s", useTokenFile)
		}
		if slices.Contains(identityKeys, s.Key) {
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
	limits := slices.Sorted(maps.Keys(limitUsage))
	switch near := nearestKey(s.Key, slices.Concat(keys, limits, []string{"token", "enrolment-token", "context", "config"})); {
	case slices.Contains(keys, near):
		return s.Errorf("is no setting; did you mean %q?", near)
	case slices.Contains(limits, near):
		return s.Errorf("is no setting: the cluster keeps its limits, so that every node agrees; use: ruche admin limits --%s VALUE", near)
	case near == "config":
		return s.Errorf("is no setting; one config file cannot name another")
	case near == "context" || near == "enrolment-token":
		return s.Errorf("is no setting; set %s in the environment", variableOf(near))
	case near == "token" || strings.HasSuffix(plainKey(s.Key), "token"):
		return s.Errorf("is no setting; %s", useTokenFile)
	}
	return s.Errorf("is no setting; the keys are %s", commas(keys))
}

// nearestKey returns the candidate that a key is most likely a slip for, or "".
func nearestKey(key string, candidates []string) (near string) {
	key = plainKey(key)
	within := min(len(key)/2, 2)
	for _, candidate := range candidates {
		if distance := levenshtein.ComputeDistance(key, plainKey(candidate)); distance <= within {
			near, within = candidate, distance-1
		}
	}
	return near
}

// plainKey spells data-dir, data_dir, dataDir and RUCHE_DATA_DIR alike.
func plainKey(key string) string {
	return strings.TrimPrefix(strings.NewReplacer("-", "", "_", "", " ", "").Replace(strings.ToLower(key)), "ruche")
}
