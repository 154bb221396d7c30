// Package settings reads the global settings from flags, then RUCHE_* variables, then a config file. It also
// locates the saved context, and builds suggested command lines that keep those settings. It calls no cluster.
package settings

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/internal/wire"
)

// readEnvironment fills in the flags that were not typed. An empty variable counts as unset.
func (c *Settings) readEnvironment(flags *pflag.FlagSet) (err error) {
	c.Typed = map[string]string{}
	flags.VisitAll(func(flag *pflag.Flag) {
		switch env := flag.Annotations[cmdline.EnvAnnotation]; {
		case flag.Changed:
			c.Typed[flag.Name] = flag.Value.String()
		case env != nil && os.Getenv(env[0]) != "":
			if failure := flags.Set(flag.Name, os.Getenv(env[0])); failure != nil {
				err = fmt.Errorf("%s: %w", env[0], failure)
			}
		}
	})
	return err
}

// WasTyped reports whether a flag was on the command line, as opposed to in a variable or the config file.
func (c *Settings) WasTyped(flag string) bool {
	_, ok := c.Typed[flag]
	return ok
}

// ShortenTimeout caps the timeout of a command that git or a model waits for, unless --timeout was typed.
func (c *Settings) ShortenTimeout(most time.Duration) {
	if !c.WasTyped("timeout") {
		c.Timeout = min(c.Timeout, most)
	}
}

// ContextPath returns the file of the saved context.
func (c *Settings) ContextPath() (string, error) {
	if path := cmp.Or(os.Getenv("RUCHE_CONTEXT"), c.RepositoryContext); path != "" {
		return path, nil
	}
	return contexts.DefaultPath()
}

// LoadContext reads the saved context. It is empty if the user has no config folder.
func (c *Settings) LoadContext() (*contexts.Context, error) {
	if path, err := c.ContextPath(); err == nil {
		return contexts.Load(path)
	}
	return &contexts.Context{}, nil
}

// UpdateContext changes the saved context under its lock.
func (c *Settings) UpdateContext(change func(*contexts.Context)) error {
	path, err := c.ContextPath()
	if err != nil {
		return err
	}
	return contexts.Update(path, change)
}

// CompleteAgents offers saved names, since completion must not wait for a cluster.
func (c *Settings) CompleteAgents(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if c.Read(cmd) == nil {
		if context, err := c.LoadContext(); err == nil {
			names = context.Clusters[context.Current].AgentNames(c.Swarm)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// Settings is the settings that every command takes.
type Settings struct {
	As, TokenFile, Endpoints, CA, Swarm string
	Timeout                             time.Duration
	// Offline is set if the verb is only to be queued.
	Offline bool
	// Typed holds the flags that were on the command line itself.
	Typed map[string]string
	// commands is the root of the command tree.
	commands *cobra.Command

	// RepositoryContext is the context's path once the enclosing repository has chosen the cluster.
	RepositoryContext string

	ConfigFile string
	fromFile   []fileSetting
	// fileSaysWho is set if the file has one of the [cmdline.WhoFlags], whether or not it took effect.
	fileSaysWho bool
}

// Read fills in the flags that were not typed: from the environment, and then from the config file.
func (c *Settings) Read(cmd *cobra.Command) error {
	if err := c.readEnvironment(cmd.Flags()); err != nil {
		return err
	}
	return c.readConfigFile(cmd)
}

// AddFlags adds the flags that every command takes.
func (c *Settings) AddFlags(root *cobra.Command) {
	c.commands = root
	flags := root.PersistentFlags()
	flags.StringVar(&c.ConfigFile, "config", "", "YAML or TOML `file` of settings, which flags and variables override")
	flags.StringVar(&c.As, "as", "", "act as this saved `agent`")
	flags.StringVar(&c.TokenFile, "token-file", "", "read the token from a `file`, in place of RUCHE_TOKEN")
	flags.StringVar(&c.Endpoints, "endpoints", "", "`URLs` of nodes, with commas between")
	flags.StringVar(&c.CA, "ca", "", "PEM `file` of the certificates to trust")
	flags.StringVar(&c.Swarm, "swarm", "", "`name` of the swarm, if not the repository's or the default")
	flags.DurationVar(&c.Timeout, "timeout", 30*time.Second, "how long to keep trying while no node answers or there is no coordinator")
	cmdline.FromEnvironment(flags, "config", "as", "token-file", "endpoints", "ca", "swarm", "timeout")
	cobra.CheckErr(root.RegisterFlagCompletionFunc("as", c.CompleteAgents))
}

// RefuseTyped refuses any of these flags that was typed. when says in which use of the command they have no effect.
func (c *Settings) RefuseTyped(when string, flags ...string) error {
	for _, name := range flags {
		if c.WasTyped(name) {
			return cmdline.NoEffect(name, when)
		}
	}
	return nil
}

// BlankIdentity returns a flag or variable that was given to choose the caller, or "". If it is empty, as
// after a misspelt shell variable, the command must not fall back to the operator.
func (c *Settings) BlankIdentity() string {
	for _, flag := range cmdline.WhoFlags {
		if c.WasTyped(flag) {
			return "--" + flag
		}
	}
	for _, name := range []string{"RUCHE_TOKEN", "RUCHE_TOKEN_FILE", "RUCHE_AS"} {
		if _, set := os.LookupEnv(name); set {
			return name
		}
	}
	return ""
}

// GivenEndpoints returns --endpoints as full URLs, since they are compared with saved ones and given to browsers.
func (c *Settings) GivenEndpoints() (urls []string) {
	for _, endpoint := range cmdline.NamesIn(c.Endpoints) {
		urls = append(urls, wire.CompleteURL(endpoint))
	}
	return urls
}

// EnrolmentToken returns RUCHE_ENROLMENT_TOKEN.
func (c *Settings) EnrolmentToken() string {
	return strings.TrimSpace(os.Getenv("RUCHE_ENROLMENT_TOKEN"))
}
