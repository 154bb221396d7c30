package cmdline

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// TaskFlags adds what says when a message is available, how it is throttled, and how work is retried.
func TaskFlags(cmd *cobra.Command, req *api.SendRequest) {
	flags := cmd.Flags()
	DurationFlag(cmd, &req.Delay, "delay", "hold it for this `duration`")
	DurationFlag(cmd, &req.ExpiresIn, "expires-in", "`duration` after which it expires, unless it is running or acknowledged")
	flags.Int32Var(&req.Priority, "priority", 0, "for work, a `number` from -1000 to 1000; higher is taken first")
	CountFlag(cmd, &req.MaxAttempts, "max-attempts", "for work, the `number` of failed attempts after which it is dead (default 5)")
	DurationFlag(cmd, &req.Backoff, "backoff", "for work, the `duration` before the first retry, which then doubles (default 1s)")
	DurationFlag(cmd, &req.MaxBackoff, "max-backoff", "for work, the longest `duration` between attempts (default 5m)")
	DurationFlag(cmd, &req.AttemptTimeout, "attempt-timeout", "for work, the `duration` after which an attempt is ended and retried")
	FlowFlags(cmd, req)
}

// FlowFlags adds --fairness-key, --cost and --header.
func FlowFlags(cmd *cobra.Command, req *api.SendRequest) {
	cmd.Flags().StringVar(&req.FairnessKey, "fairness-key", "", "for work, a `key` such as a tenant's name; a queue serves keys in turn")
	CountFlag(cmd, &req.Cost, "cost", "for work, the `number` of units that each attempt takes from a throttle's rate (default 1)")
	cmd.Flags().Func("header", "a header as `NAME=VALUE`, which children inherit (repeatable)", func(text string) error {
		name, value, found := strings.Cut(text, "=")
		if _, repeated := req.Headers[name]; !found || name == "" || repeated {
			return errors.New("write each header once, as NAME=VALUE")
		}
		if req.Headers == nil {
			req.Headers = map[string]string{}
		}
		req.Headers[name] = value
		return nil
	})
}

// RunTimeFlag adds --run-time.
func RunTimeFlag(cmd *cobra.Command, req *api.SendRequest) {
	cmd.Flags().Func("run-time", "hold it until this `time` within a year, such as 2030-01-31T09:00:00+01:00", func(text string) error {
		t, err := duration.ParseTime(text)
		req.RunTime = timestamppb.New(t)
		return err
	})
}

// AmountsFlag adds a repeatable NAME=AMOUNT, for usage or a budget. combine joins two amounts of the same name.
func AmountsFlag(cmd *cobra.Command, amounts *map[string]uint64, combine Combine, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) error { return AddAmounts(amounts, combine, text) })
}

// Combine returns the amount of a name that is given again.
type Combine func(earlier, later uint64) uint64

// Sum adds amounts of usage. Like the cluster's sums, it stops at the largest number.
func Sum(earlier, later uint64) uint64 { return earlier + min(later, math.MaxUint64-earlier) }

// Latest keeps the last budget that is given.
func Latest(_, later uint64) uint64 { return later }

// AddAmounts reads NAME=AMOUNT pairs, with commas or white space between them.
func AddAmounts(amounts *map[string]uint64, combine Combine, text string) error {
	const maxNameBytes = 64
	pairs := NamesIn(text)
	if len(pairs) == 0 {
		return errors.New("it is empty; write NAME=AMOUNT, as in tokens=1200")
	}
	for _, pair := range pairs {
		name, digits, _ := strings.Cut(wire.Fold(pair), "=")
		amount, err := strconv.ParseUint(digits, 10, 64)
		if err != nil || !wire.IsName(name) || len(name) > maxNameBytes {
			return fmt.Errorf("%s is not a name and a whole number, as in tokens=1200", refuse.Quote(pair))
		}
		if *amounts == nil {
			*amounts = map[string]uint64{}
		}
		(*amounts)[name] = combine((*amounts)[name], amount)
	}
	return nil
}

// ContentFlags adds a message's subject, body and content type. It returns --file, which the verb reads into the body.
func ContentFlags(cmd *cobra.Command, req *api.SendRequest) (file *string) {
	flags := cmd.Flags()
	flags.StringVar(&req.Subject, "subject", "", "a short `text` that lists show")
	flags.StringVar(&req.Body, "body", "", "the message's `text`")
	file = flags.String("file", "", "read the body from a `file`, or from standard input with -")
	flags.StringVar(&req.ContentType, "content-type", "", "the body's media `type`")
	cmd.MarkFlagsMutuallyExclusive("body", "file")
	return file
}
