package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/spf13/viper"

	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

// variable is the annotation on a flag that the environment or a config file may set.
const variable = "variable"

// config is the settings that every command takes.
type config struct {
	as, tokenFile, endpoints, ca, swarm string
	timeout                             time.Duration
	// offline is set if the verb is only to be queued.
	offline bool
	// env holds RUCHE_TOKEN and RUCHE_CONTEXT, which have no flag.
	env *viper.Viper
	// typed holds the flags that were on the command line itself.
	typed map[string]string
	// commands is the root of the command tree.
	commands *cobra.Command

	// repositoryContext is the context's path once the enclosing repository has chosen the cluster.
	repositoryContext string

	configFile string
	fromFile   []fileSetting
	// fileSaysWho is set if the file has one of the [identityKeys], whether or not it took effect.
	fileSaysWho bool
}

// globalFlags adds the flags that every command takes.
func (c *config) globalFlags(root *cobra.Command) {
	c.commands = root
	flags := root.PersistentFlags()
	flags.StringVar(&c.configFile, "config", "", "YAML or TOML `file` of settings, which flags and variables override")
	flags.StringVar(&c.as, "as", "", "act as this saved `agent`")
	flags.StringVar(&c.tokenFile, "token-file", "", "read the token from a `file`, in place of RUCHE_TOKEN")
	flags.StringVar(&c.endpoints, "endpoints", "", "`URLs` of nodes, with commas between")
	flags.StringVar(&c.ca, "ca", "", "PEM `file` of the certificates to trust")
	flags.StringVar(&c.swarm, "swarm", "", "`name` of the swarm, if not the repository's or the default")
	flags.DurationVar(&c.timeout, "timeout", 30*time.Second, "how long to keep trying while no node answers or there is no coordinator")
	fromEnvironment(flags, "config", "as", "token-file", "endpoints", "ca", "swarm", "timeout")
	cobra.CheckErr(root.RegisterFlagCompletionFunc("as", c.completeAgents))
}

// fromEnvironment lets RUCHE_* variables and a config file's keys stand in for flags. Only
// settings get this: a stray RUCHE_KEY or RUCHE_PARENT must not change what a command does.
// In a config file, a flag whose placeholder is `file` or `folder` is a path from the file's folder.
func fromEnvironment(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		env := variableOf(name)
		cobra.CheckErr(flags.SetAnnotation(name, variable, []string{env}))
		flags.Lookup(name).Usage += " [" + env + "]"
	}
}

func variableOf(setting string) string {
	return "RUCHE_" + strings.ToUpper(strings.ReplaceAll(setting, "-", "_"))
}

// readSettings fills in the flags that were not typed: from the environment, and then from the config file.
func (c *config) readSettings(cmd *cobra.Command) error {
	if err := c.readEnvironment(cmd.Flags()); err != nil {
		return err
	}
	return c.readConfigFile(cmd)
}

// readEnvironment fills in the flags that were not typed. Each flag parses its
// own value, because viper takes a malformed number for zero.
func (c *config) readEnvironment(flags *pflag.FlagSet) (err error) {
	c.env, c.typed = viper.New(), map[string]string{}
	c.env.SetEnvPrefix("ruche")
	c.env.SetEnvKeyReplacer(strings.NewReplacer("-", "_"))
	c.env.AutomaticEnv()
	flags.VisitAll(func(flag *pflag.Flag) {
		switch env := flag.Annotations[variable]; {
		case flag.Changed:
			c.typed[flag.Name] = flag.Value.String()
		case env != nil && c.env.IsSet(flag.Name):
			if failure := flags.Set(flag.Name, c.env.GetString(flag.Name)); failure != nil {
				err = fmt.Errorf("%s: %w", env[0], failure)
			}
		}
	})
	return err
}

func (c *config) wasTyped(flag string) bool {
	_, ok := c.typed[flag]
	return ok
}

// shortenTimeout is for a command that something is waiting on. A timeout that was typed stands.
func (c *config) shortenTimeout(most time.Duration) {
	if !c.wasTyped("timeout") {
		c.timeout = min(c.timeout, most)
	}
}

func (c *config) contextPath() (string, error) {
	if path := cmp.Or(c.env.GetString("context"), c.repositoryContext); path != "" {
		return path, nil
	}
	return contexts.DefaultPath()
}

// loadContext returns an empty context to a user who has no folder for one.
func (c *config) loadContext() (*contexts.Context, error) {
	if path, err := c.contextPath(); err == nil {
		return contexts.Load(path)
	}
	return &contexts.Context{}, nil
}

func (c *config) updateContext(change func(*contexts.Context)) error {
	path, err := c.contextPath()
	if err != nil {
		return err
	}
	return contexts.Update(path, change)
}

// next returns a command for the user to run on the same cluster, as the same caller.
func (c *config) next(words ...any) string {
	return c.commandLine(words, "config", "as", "token-file", "swarm", "endpoints", "ca")
}

// nextByOperator is next for a command that the caller may lack the authority for.
func (c *config) nextByOperator(words ...any) string {
	where := []string{"swarm", "endpoints", "ca"}
	if !c.fileSaysWho {
		return c.commandLine(words, append(where, "config")...)
	}
	// With the file, the command would act as the file's caller.
	for _, s := range c.fromFile {
		if slices.Contains(where, s.Key) {
			words = append(words, "--"+s.Key, s.value)
		}
	}
	return c.commandLine(words, where...)
}

func (c *config) commandLine(words []any, carried ...string) string {
	line := []string{"ruche"}
	for _, word := range words {
		line = append(line, fmt.Sprint(word))
	}
	// A suggestion must not hold a flag that its command refuses.
	suggested, _, _ := c.commands.Find(line[1:])
	for _, flag := range carried {
		if c.wasTyped(flag) && !slices.Contains(unusedBy(suggested), flag) {
			line = append(line, "--"+flag, c.typed[flag])
		}
	}
	return output.Command(line...)
}

// completeAgents offers saved names, since completion must not wait for a cluster.
func (c *config) completeAgents(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if c.readSettings(cmd) == nil {
		if context, err := c.loadContext(); err == nil {
			names = context.Clusters[context.Current].AgentNames(c.swarm)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
