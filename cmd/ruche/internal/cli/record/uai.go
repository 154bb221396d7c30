package record

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/attach"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/offline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/uai"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/grant"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

func uaiCmd(s *session.Session) *cobra.Command {
	return cmdline.Family("uai", "Check and carry UAI-1 envelopes", cmdline.Standalone(uaiValidateCmd(s.Streams)), uaiSendCmd(s))
}

// readPacket returns the body to send: a UTF-8 file exactly as it is, or a UTF-16 file as UTF-8.
func readPacket(ctx context.Context, std *stdio.Streams, path string) (string, *uai.Packet, error) {
	if path == "" {
		return "", nil, refuse.Invalid("the file's name is empty")
	}
	raw, err := std.ReadFile(ctx, path)
	if err != nil {
		return "", nil, err
	}
	text, err := stdio.DecodeFile(path, raw)
	if err != nil {
		return "", nil, err
	}
	packet, err := uai.Parse(text, time.Now())
	if err != nil {
		return "", nil, inFile(path, err)
	}
	if utf8.ValidString(raw) {
		return raw, packet, nil
	}
	return text, packet, nil
}

func uaiValidateCmd(std *stdio.Streams) *cobra.Command {
	return &cobra.Command{
		Use:   "validate FILE",
		Short: "Check a packet against the known rules, with no cluster",
		Long: `Check a packet against the rules of UAI-1 that are public: the envelope's keys, the ids,
the expiry, and the bodies of handoffs, memory proposals and blockers. This is no test of
UAIX conformance.`,
		Example: "  ruche uai validate handoff.json",
		RunE: func(cmd *cobra.Command, args []string) error {
			_, packet, err := readPacket(cmd.Context(), std, args[0])
			return std.Reply(packet, err, func() {
				std.Out.Line("%s meets the known rules, as a %s packet.", stdio.SourceName(args[0]), packet.Profile)
				if !packet.BodyChecked {
					std.Out.Line("No rules are known for that profile's body, so it was not checked.")
				}
			})
		},
	}
}

func uaiSendCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "send FILE --to RECIPIENTS",
		Short: "Send a packet byte for byte",
		Long: `Send a packet byte for byte, under its own idempotency key, correlation id and expiry.
A UTF-16 file is sent as UTF-8.
It arrives as a plain message from you, whatever it says of its source or its authority.
It never goes to a queue, where a worker would start on it unattended.

A memory proposal is also kept as a conflict, and reaches its key only if a reviewer takes it.`,
		Example: "  ruche uai send handoff.json --to bob --as alice",
	}
	req := &api.SendRequest{ContentType: "application/json"}
	cmd.Flags().StringSliceVar(&req.To, "to", nil, "`agents` or group:NAME, with commas between")
	cmd.Flags().StringVar(&req.ProposeKey, "memory-key", "", "the `key` that a memory proposal is for (default memory/PROPOSAL_ID)")
	cmdline.Require(cmd, "to")
	send := offline.Sendable(s, cmd, req, &attach.Files{})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		text, packet, err := readPacket(cmd.Context(), s.Streams, args[0])
		req.To = cmdline.NamesIn(strings.Join(req.To, ","))
		switch {
		case err != nil:
			return err
		case slices.ContainsFunc(req.To, func(to string) bool { return strings.HasPrefix(wire.Fold(to), grant.Queue) }):
			return refuse.Invalid("a packet never goes to a queue, where a worker would start on it unattended; send it to an agent or a group")
		case packet.ProposalID != "":
			req.ProposeKey = cmp.Or(req.ProposeKey, "memory/"+packet.ProposalID)
		case req.ProposeKey != "":
			return refuse.Invalid("--memory-key is for a memory proposal; leave it out")
		}
		req.Meta = &api.Meta{IdempotencyKey: packet.IdempotencyKey}
		req.Body, req.CorrelationId, req.Subject = text, packet.CorrelationID, output.Brief(packet.Profile)+" "+output.Brief(packet.MessageID)
		if !packet.ExpireTime.IsZero() {
			req.ExpireTime = timestamppb.New(packet.ExpireTime)
		}
		return send(cmd, args)
	}
	return cmd
}
