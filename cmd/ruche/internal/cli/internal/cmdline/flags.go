package cmdline

import (
	"errors"
	"strconv"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
)

// KeyFlag adds --idempotency-key, and returns the meta that it fills in.
func KeyFlag(cmd *cobra.Command) *api.Meta {
	meta := &api.Meta{}
	cmd.Flags().StringVar(&meta.IdempotencyKey, "idempotency-key", "", "with the same `text`, a repeat gets the first result")
	return meta
}

// LeaseFlags adds --idempotency-key and --lease.
func LeaseFlags(cmd *cobra.Command) *api.Meta {
	meta := KeyFlag(cmd)
	cmd.Flags().Var((*IDValue)(&meta.LeaseId), "lease", "act under this lease, and only while it is live")
	return meta
}

// GuardFlags adds --idempotency-key, --lease and --fence.
func GuardFlags(cmd *cobra.Command) *api.Meta {
	meta := LeaseFlags(cmd)
	IDsFlag(cmd, &meta.Fences, "fence", "act only while the fence with this `id` is live and yours (repeatable)")
	return meta
}

// IDsFlag adds an id that can be repeated.
func IDsFlag(cmd *cobra.Command, ids *[]uint64, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) error {
		var id IDValue
		err := id.Set(text)
		*ids = append(*ids, uint64(id))
		return err
	})
}

// IDValue is a flag for an id. It refuses 0, which the API takes for none: a guard would be dropped in silence.
type IDValue uint64

// Type implements pflag.Value.
func (v *IDValue) Type() string   { return "id" }
func (v *IDValue) String() string { return strconv.FormatUint(uint64(*v), 10) }

// Set implements pflag.Value.
func (v *IDValue) Set(text string) error {
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil || n == 0 {
		return errors.New("an id is a whole number above 0")
	}
	*v = IDValue(n)
	return nil
}

// CountFlag adds a number that the API takes for absent if it is 0, so a typed 0 would be ignored.
func CountFlag[N uint32 | uint64](cmd *cobra.Command, field *N, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) error {
		n, err := strconv.ParseUint(text, 10, 64)
		if err != nil || n == 0 || uint64(N(n)) != n {
			return errors.New("it must be a whole number above 0")
		}
		*field = N(n)
		return nil
	})
}

// OptionalFlag adds a number for which 0 and absent differ.
func OptionalFlag(cmd *cobra.Command, field **uint64, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) error {
		n, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return errors.New("it must be a whole number")
		}
		*field = &n
		return nil
	})
}

// DurationFlag adds a duration that stays absent unless it is given, so that the default is the cluster's.
func DurationFlag(cmd *cobra.Command, field **durationpb.Duration, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) error {
		d, err := ParseDuration(text)
		*field = d
		return err
	})
}

// ParseDuration reads a duration, which may be in days.
func ParseDuration(text string) (*durationpb.Duration, error) {
	d, err := duration.Parse(text)
	if err != nil {
		return nil, err
	}
	return durationpb.New(d), nil
}

// LimitUsage explains the limits that an operator can change. The rest are fixed.
var LimitUsage = map[string]string{
	"body-bytes":        "largest `size` of a body, value or result",
	"name-bytes":        "largest `size` of a name, key, subject or pattern",
	"recipients":        "largest `number` of deliveries that one request makes",
	"steps":             "largest `number` of steps in a commit",
	"state-bytes":       "largest `size` of a swarm's live state, which is in memory",
	"history-bytes":     "largest `size` of a swarm's history on disk: finished work, earlier values, output and attachments",
	"receipt-bytes":     "largest `size` of a swarm's receipts",
	"event-bytes":       "largest `size` of a swarm's events",
	"call-bytes":        "largest `size` of the outcomes kept for unsettled calls; only for the cluster",
	"open-conflicts":    "largest `number` of open conflicts for each author",
	"min-ttl":           "shortest `duration` of a lease",
	"max-ttl":           "longest `duration` of a lease",
	"receipt-retention": "`duration` for which receipts are kept",
	"retention":         "`duration` for which finished things are kept",
	"min-retention":     "`duration` to which --retention shrinks once a swarm has used half of --history-bytes",
	"client-retention":  "`duration` for which an idle client's calls are kept; only for the cluster",
}
