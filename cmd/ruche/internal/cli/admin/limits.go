package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/settings"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// sizeUnits are the suffixes of a size, each 1,024 times the one before.
var sizeUnits = []string{"KiB", "MiB", "GiB", "TiB"}

func adminLimitsCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "limits",
		Short: "Show or change the limits of the cluster, or of one swarm",
		Long: `Show the limits, after changing those given as flags. A size is in bytes, KiB, MiB, GiB or TiB.

With --swarm or RUCHE_SWARM they are that swarm's alone. Otherwise they are the cluster's,
which every swarm follows wherever it has no limit of its own.`,
		Example: `  ruche admin limits
  ruche admin limits --history-bytes 200GiB --retention 2160h
  ruche admin limits --swarm trial --state-bytes 2MiB
  ruche admin limits --swarm trial --follow-cluster`,
	}
	req := &api.SetLimitsRequest{Meta: cmdline.KeyFlag(cmd), Limits: &api.Limits{}}
	ofCluster := cmd.Flags().Bool("cluster", false, "the cluster's limits, even if RUCHE_SWARM or a config file names a swarm")
	cmd.Flags().BoolVar(&req.FollowCluster, "follow-cluster", false, "first drop the swarm's own limits")
	for name, field := range limitFields {
		if usage, ok := cmdline.LimitUsage[name]; ok {
			cmd.Flags().Func(name, usage, func(text string) error { return setLimit(req.Limits, field, text) })
		}
	}
	connected := s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, _ []string) error {
		res, err := applyLimits(ctx, s.Settings, c, req)
		if err != nil && s.Swarm != "" && !s.WasTyped("swarm") {
			return exit.WithHint(err, "your settings name swarm %s; for the cluster's limits, add --cluster", s.Swarm)
		} else if err != nil {
			return err
		}
		return showLimits(ctx, s, c, res)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// The enclosing repository must not turn a change to the cluster's limits into one to its swarm's.
		s.IgnoreRepository()
		if *ofCluster {
			s.Swarm = ""
		}
		switch {
		case s.WasTyped("swarm") && *ofCluster:
			return refuse.Invalid("--swarm and --cluster both say whose limits are meant; give one")
		case s.WasTyped("swarm") && s.Swarm == "":
			return refuse.Invalid("--swarm is empty; name a swarm, or give --cluster for the limits of them all")
		case req.FollowCluster && s.Swarm == "":
			return cmdline.NoEffect("follow-cluster", "without --swarm")
		case !changesLimits(req) && s.WasTyped("idempotency-key"):
			return cmdline.NoEffect("idempotency-key", "unless a limit is changed")
		}
		return connected(cmd, args)
	}
	return cmd
}

func changesLimits(req *api.SetLimitsRequest) bool {
	return req.FollowCluster || proto.Size(req.Limits) > 0
}

// applyLimits returns the limits that hold once the request's changes, if it has any, are made.
func applyLimits(ctx context.Context, cfg *settings.Settings, c *client.Client, req *api.SetLimitsRequest) (*api.SetLimitsResponse, error) {
	if changesLimits(req) || cfg.Swarm == "" {
		// SetLimits with no change reads the coordinator's limits. Describe would answer from one node's copy.
		return c.SetLimits(ctx, req)
	}
	caller, err := c.GetCaller(ctx, &api.GetCallerRequest{})
	return &api.SetLimitsResponse{Header: caller.GetHeader(), Limits: caller.GetLimits()}, err
}

// showLimits says whose the limits are. For a swarm, it also says which of them are its own.
func showLimits(ctx context.Context, s *session.Session, c *client.Client, res *api.SetLimitsResponse) error {
	swarms, err := pages.All(ctx, c.ListSwarms, &api.ListSwarmsRequest{Limit: 1000})
	if err != nil {
		return err
	}
	own := map[string]*api.Limits{}
	for _, swarm := range swarms.Swarms {
		if proto.Size(swarm.Limits) > 0 {
			own[swarm.Name] = swarm.Limits
		}
	}
	swarm, table := wire.Fold(s.Swarm), limitTable(res.Limits)
	reply := map[string]any{
		"header": output.Item(res.Header), "limits": output.Item(res.Limits), "swarm": swarm,
	}
	return s.Print(reply, func() {
		if swarm == "" {
			s.Out.Line("The limits of the cluster:")
			s.Out.Table(table)
			if len(own) > 0 {
				s.Out.Line("These swarms have limits of their own, which come first: %s",
					output.Brief(output.Commas(slices.Sorted(maps.Keys(own)))))
			}
			return
		}
		table[0] = append(table[0], "SET FOR")
		row := 1
		for _, field := range limitFields {
			setFor := "the cluster"
			if own[swarm].ProtoReflect().Has(field) {
				setFor = "this swarm"
			}
			table[row] = append(table[row], setFor)
			row++
		}
		s.Out.Line("The limits of swarm %s:", swarm)
		s.Out.Table(table)
	})
}

// ownLimits lists the limits that are set, each as its flag would take it.
func ownLimits(limits *api.Limits) string {
	var words []string
	for name, field := range limitFields {
		if limits.ProtoReflect().Has(field) {
			words = append(words, name+" "+limitText(limits, field))
		}
	}
	return output.Commas(words)
}

// limitFields yields each limit under the name of its flag.
func limitFields(yield func(string, protoreflect.FieldDescriptor) bool) {
	fields := (&api.Limits{}).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if !yield(strings.ReplaceAll(string(fields.Get(i).Name()), "_", "-"), fields.Get(i)) {
			return
		}
	}
}

func setLimit(limits proto.Message, field protoreflect.FieldDescriptor, text string) error {
	if field.Kind() == protoreflect.MessageKind {
		d, err := cmdline.ParseDuration(text)
		if err == nil {
			limits.ProtoReflect().Set(field, protoreflect.ValueOfMessage(d.ProtoReflect()))
		}
		return err
	}
	n, err := parseCount(text, isSize(field))
	if err == nil && n == 0 {
		return errors.New("it must be a whole number above 0")
	}
	limits.ProtoReflect().Set(field, protoreflect.ValueOfUint64(n))
	return err
}

// parseCount reads a whole number. One of bytes may have a unit.
func parseCount(text string, ofBytes bool) (uint64, error) {
	shift := 0
	for i, unit := range sizeUnits {
		if digits, ok := strings.CutSuffix(text, unit); ok && ofBytes {
			text, shift = digits, 10*(i+1)
			break
		}
	}
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil || n > math.MaxUint64>>shift {
		return 0, errors.New("it must be a whole number; a size may end in " + output.Commas(sizeUnits))
	}
	return n << shift, nil
}

// roundedSize writes a size for people, such as 1.5 GiB.
func roundedSize(bytes uint64) string {
	text := fmt.Sprint(bytes, " bytes")
	for i, unit := range sizeUnits {
		if one := uint64(1) << (10 * (i + 1)); bytes >= one {
			text = fmt.Sprintf("%.1f %s", float64(bytes)/float64(one), unit)
		}
	}
	return text
}

func isSize(field protoreflect.FieldDescriptor) bool {
	return strings.HasSuffix(string(field.Name()), "_bytes")
}

func limitTable(limits *api.Limits) output.Table {
	table := output.Table{{"LIMIT", "VALUE"}}
	for name, field := range limitFields {
		table.Add(name, limitText(limits, field))
	}
	return table
}

// limitText writes a limit as its flag would take it.
func limitText(limits *api.Limits, field protoreflect.FieldDescriptor) string {
	value := limits.ProtoReflect().Get(field)
	if field.Kind() == protoreflect.MessageKind {
		return value.Message().Interface().(*durationpb.Duration).AsDuration().String()
	}
	n, suffix := value.Uint(), ""
	if n == 0 {
		// At feature level 1, history has no limit of its own.
		return "none"
	}
	for _, unit := range sizeUnits {
		if isSize(field) && n%1024 == 0 {
			n, suffix = n/1024, unit
		}
	}
	return fmt.Sprint(n, suffix)
}
