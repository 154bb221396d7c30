package cli

import (
	"errors"
	"strconv"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
)

// keyFlag adds --idempotency-key, and returns the meta that it fills in.
func keyFlag(cmd *cobra.Command) *api.Meta {
	meta := &api.Meta{}
	cmd.Flags().StringVar(&meta.IdempotencyKey, "idempotency-key", "", "with the same `text`, a repeat gets the first result")
	return meta
}

// leaseFlags adds --idempotency-key and --lease.
func leaseFlags(cmd *cobra.Command) *api.Meta {
	meta := keyFlag(cmd)
	cmd.Flags().Var((*idValue)(&meta.LeaseId), "lease", "act under this lease, and only while it is live")
	return meta
}

// guardFlags adds --idempotency-key, --lease and --fence.
func guardFlags(cmd *cobra.Command) *api.Meta {
	meta := leaseFlags(cmd)
	idsFlag(cmd, &meta.Fences, "fence", "act only while the fence with this `id` is live and yours (repeatable)")
	return meta
}

func idsFlag(cmd *cobra.Command, ids *[]uint64, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) error {
		var id idValue
		err := id.Set(text)
		*ids = append(*ids, uint64(id))
		return err
	})
}

// idValue is a flag for an id. It refuses 0, which the API takes for none: a guard would be dropped in silence.
type idValue uint64

func (v *idValue) Type() string   { return "id" }
func (v *idValue) String() string { return strconv.FormatUint(uint64(*v), 10) }

func (v *idValue) Set(text string) error {
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil || n == 0 {
		return errors.New("an id is a whole number above 0")
	}
	*v = idValue(n)
	return nil
}

// countFlag adds a number that the API takes for absent if it is 0, so a typed 0 would be ignored.
func countFlag(cmd *cobra.Command, field *uint32, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) error {
		n, err := strconv.ParseUint(text, 10, 32)
		if err != nil || n == 0 {
			return errors.New("it must be a whole number above 0")
		}
		*field = uint32(n)
		return nil
	})
}

// optionalFlag adds a number for which 0 and absent differ.
func optionalFlag(cmd *cobra.Command, field **uint64, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) error {
		n, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return errors.New("it must be a whole number")
		}
		*field = &n
		return nil
	})
}

// durationFlag adds a duration that stays absent unless it is given, so that the default is the cluster's.
func durationFlag(cmd *cobra.Command, field **durationpb.Duration, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) error {
		d, err := parseDuration(text)
		*field = d
		return err
	})
}

func parseDuration(text string) (*durationpb.Duration, error) {
	d, err := duration.Parse(text)
	if err != nil {
		return nil, err
	}
	return durationpb.New(d), nil
}
