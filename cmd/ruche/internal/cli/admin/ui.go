package admin

import (
	"context"
	"encoding/hex"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/browser"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/dialer"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/internal/wire"
)

func uiCmd(s *session.Session) *cobra.Command {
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
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
		// The first endpoint may be down, and a browser cannot try the next.
		endpoint, _, err := dialer.Identify(ctx, s.Target, "")
		if err != nil {
			return err
		}
		code := secret.New()
		if _, err := c.CreateSignIn(ctx, &api.CreateSignInRequest{CodeHash: hex.EncodeToString(secret.Hash(code))}); err != nil {
			return err
		}
		// A fragment reaches no server, proxy or log.
		fragment := url.Values{"code": {code}}
		if s.Swarm != "" {
			fragment.Set("swarm", wire.Fold(s.Swarm))
		}
		address := consoleURL(endpoint) + "#/?" + fragment.Encode()
		if strings.HasPrefix(endpoint, "https:") {
			s.Note("The browser must trust every node's certificate, or the page cannot fail over. With the cluster's own, import its ca.pem.")
		}
		if !*onlyPrint && !s.JSON {
			err = browser.Open(address)
			if err == nil {
				s.Out.Line("Opened %s in your browser.", consoleURL(endpoint))
				s.Notes.Line("If the console does not appear, add --print and open the address yourself.")
				return nil
			}
			s.Notes.Line("No browser opened (%v). Open this address within two minutes:", err)
		}
		return s.Print(map[string]string{"url": address}, func() { s.Out.Line("%s", address) })
	})
	return cmd
}

func consoleURL(endpoint string) string {
	return strings.TrimSuffix(endpoint, "/") + wire.ConsolePath
}
