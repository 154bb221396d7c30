package cli

import (
	"context"
	"encoding/hex"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/browser"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/internal/wire"
)

func (a *app) ui() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Open the console in a browser, signed in",
		Long: `Open the console in a browser, signed in as the caller. The address holds a code that
works once, within two minutes. The browser never gets the caller's token, and its own
can only read and review, for 12 hours.

BROWSER names the program to open it with. That gets the address through a file that
only you can read. If no browser opens, the address is printed.`,
		Example: "  ruche ui\n  ruche ui --as reviewer --print",
	}
	onlyPrint := cmd.Flags().Bool("print", false, "only print the address")
	cmd.RunE = a.connected(anyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
		// The first endpoint may be down, and a browser cannot try the next.
		endpoint, _, err := identify(ctx, a.target)
		if err != nil {
			return err
		}
		code := secret.New()
		if _, err := c.CreateSignIn(ctx, &api.CreateSignInRequest{CodeHash: hex.EncodeToString(secret.Hash(code))}); err != nil {
			return err
		}
		// A fragment reaches no server, proxy or log.
		fragment := url.Values{"code": {code}}
		if a.swarm != "" {
			fragment.Set("swarm", wire.Fold(a.swarm))
		}
		address := consoleURL(endpoint) + "#/?" + fragment.Encode()
		if strings.HasPrefix(endpoint, "https:") {
			a.note("The browser must trust every node's certificate, or the page cannot fail over. With the cluster's own, import its ca.pem.")
		}
		if !*onlyPrint && !a.json {
			if err = browser.Open(address); err == nil {
				a.out.Line("Opened %s in your browser.", consoleURL(endpoint))
				a.notes.Line("If the console does not appear, add --print and open the address yourself.")
				return nil
			}
			a.notes.Line("No browser opened (%v). Open this address within two minutes:", err)
		}
		return a.print(map[string]string{"url": address}, func() { a.out.Line("%s", address) })
	})
	return cmd
}

func consoleURL(endpoint string) string {
	return strings.TrimSuffix(endpoint, "/") + wire.ConsolePath
}
