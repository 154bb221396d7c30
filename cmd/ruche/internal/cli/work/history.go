package work

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	// defaultRecords is how many records a person gets unless they ask for more.
	defaultRecords = 50
	// pageRecords is the most that the cluster gives in one page.
	pageRecords = 1000
)

// These flags leave only messages and tasks in a search, or only writes.
var (
	messageFlags = []string{"messages", "with", "job", "queue", "state", "correlation-id", "transcript"}
	writeFlags   = []string{"writes", "key", "key-prefix"}
)

func historyCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history",
		Short: "Search messages, tasks and writes, newest first",
		Long: `List the messages, tasks and writes to keys that you may see and that match every filter, newest
first. A filter such as --job or --key leaves only the kind that has it. An ID is for
"ruche message", or for "ruche get --revision".

A time is a duration before now, such as 2h or 7d; today or yesterday; a local date or time, such
as 2030-01-31 or "2030-01-31 09:00"; or a time with its offset. A day means its first moment.

It shows the newest 50. With --json it prints every match in full as it goes, one object a line,
each with a "message" or a "write".`,
		Example: `  ruche history --agent bob --since yesterday --until today
  ruche history --queue builds --state dead --text "no space left"
  ruche history --agent alice --with bob --transcript
  ruche history --key plan
  ruche history --since 30d --json > history.jsonl`,
	}
	h := &history{s: s, messages: &api.SearchMessagesRequest{}, writes: &api.SearchWritesRequest{}}
	flags, m := cmd.Flags(), h.messages
	flags.StringVar(&m.Agent, "agent", "", "what this `agent` sent, received, held or wrote")
	flags.StringVar(&m.OtherAgent, "with", "", "the conversation between this `agent` and you, or --agent")
	flags.StringVar(&m.Job, "job", "", "those of the jobs with this `name`")
	flags.StringVar(&m.Queue, "queue", "", "those of the queue with this `name`")
	stateFlag(cmd, &m.State)
	flags.StringVar(&m.CorrelationId, "correlation-id", "", "those that were sent with this `text` as their correlation id")
	flags.StringVar(&h.writes.Key, "key", "", "the writes to this `key`")
	flags.StringVar(&h.writes.KeyPrefix, "key-prefix", "", "the writes to the keys with this `prefix`")
	pastFlag(cmd, &m.SinceTime, "since", "those sent or written at or after this `time`")
	pastFlag(cmd, &m.UntilTime, "until", "those sent or written before this `time`")
	flags.StringVar(&m.Text, "text", "", "those with this `text` in a subject, body, result, key or value, ignoring case")
	onlyMessages := flags.Bool("messages", false, "only messages and tasks")
	onlyWrites := flags.Bool("writes", false, "only writes")
	transcript := flags.Bool("transcript", false, "show the messages and their results in full, oldest first")
	cmdline.CountFlag(cmd, &h.limit, "limit", "show only the newest, up to this `number`")
	all := flags.Bool("all", false, "show every match")
	cmd.MarkFlagsMutuallyExclusive("limit", "all")
	cmd.MarkFlagsMutuallyExclusive("key", "key-prefix")
	for _, name := range []string{"agent", "with"} {
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, s.CompleteAgents))
	}
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
		if *transcript && s.JSON {
			return cmdline.NoEffect("transcript", "with --json")
		}
		if err := h.check(cmd); err != nil {
			return err
		}
		limitedUnasked := h.limit == 0 && !*all && !s.JSON
		if limitedUnasked {
			h.limit = defaultRecords
		}
		h.noWrites = *onlyMessages || *transcript || m.OtherAgent+m.Job+m.Queue+m.CorrelationId != "" || m.State != 0
		h.noMessages = *onlyWrites || h.writes.Key+h.writes.KeyPrefix != ""
		shown, err := h.show(ctx, c, *transcript)
		if err == nil && limitedUnasked && shown == h.limit {
			s.Note("These are the newest %d. For more, give --limit or --all.", shown)
		}
		return err
	})
	return cmd
}

// pastFlag adds a time that may be given as a duration before now.
func pastFlag(cmd *cobra.Command, field **timestamppb.Timestamp, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) error {
		t, err := duration.ParsePast(text, time.Now())
		*field = timestamppb.New(t)
		return err
	})
}

// history is one search. The filters that both kinds share are read into messages.
type history struct {
	s                    *session.Session
	messages             *api.SearchMessagesRequest
	writes               *api.SearchWritesRequest
	noMessages, noWrites bool
	// limit is 0 for every match.
	limit uint64
}

func (h *history) check(cmd *cobra.Command) error {
	for _, name := range []string{"agent", "with", "job", "queue", "correlation-id", "key", "key-prefix", "text"} {
		text := cmd.Flag(name).Value.String()
		// An unset shell variable must not widen the search.
		if h.s.WasTyped(name) && text == "" {
			return refuse.Invalid("--%s is empty; fill it in, or leave it out", name)
		}
		if err := stdio.CheckUTF8("--"+name, text); err != nil {
			return err
		}
	}
	ofMessages, ofWrites := slices.IndexFunc(messageFlags, h.s.WasTyped), slices.IndexFunc(writeFlags, h.s.WasTyped)
	switch m := h.messages; {
	case ofMessages >= 0 && ofWrites >= 0:
		return refuse.Invalid("--%s is for messages and --%s is for writes, so nothing can match; give one",
			messageFlags[ofMessages], writeFlags[ofWrites])
	case m.SinceTime != nil && m.UntilTime != nil && m.UntilTime.AsTime().Before(m.SinceTime.AsTime()):
		return refuse.Invalid("--until is before --since; swap them")
	}
	return nil
}

// show prints the matches, and returns how many there were.
func (h *history) show(ctx context.Context, c *client.Client, transcript bool) (shown uint64, err error) {
	m, w := h.messages, h.writes
	if m.OtherAgent != "" && m.Agent == "" {
		caller, err := c.GetCaller(ctx, &api.GetCallerRequest{})
		if err != nil {
			return 0, err
		}
		m.Agent = caller.GetAgent().GetName()
		if caller.Operator {
			m.Agent = "@operator"
		}
	}
	m.Brief, m.Limit = !h.s.JSON && !transcript, pageRecords
	if h.limit != 0 {
		m.Limit = uint32(min(h.limit, pageRecords))
	}
	w.Agent, w.SinceTime, w.UntilTime, w.Text, w.Brief, w.Limit = m.Agent, m.SinceTime, m.UntilTime, m.Text, m.Brief, m.Limit

	var to recordPrinter = &recordTable{out: h.s.Out}
	if h.s.JSON {
		to = recordLines{h.s.Out, c}
	} else if transcript {
		reversed := &recordTranscript{s: h.s}
		defer reversed.close()
		to = reversed
	}
	for r, err := range h.records(ctx, c) {
		if err == nil {
			err = to.add(ctx, r)
		}
		if err != nil {
			// The newest rows of a table are of use. A transcript would lack its beginning.
			if !transcript {
				_ = to.flush(ctx)
			}
			return shown, err
		}
		shown++
		if shown == h.limit {
			break
		}
	}
	if shown == 0 && !h.s.JSON {
		h.s.Out.Line("Nothing matches.")
	}
	return shown, to.flush(ctx)
}

// record is a message or a write.
type record struct {
	message *api.Message
	write   *api.Write
}

// records merges the two searches. A message's id is the revision at which it was sent, so that gives their order.
func (h *history) records(ctx context.Context, c *client.Client) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		nextMessage, stopMessages := iter.Pull2(c.Messages(ctx, h.messages))
		defer stopMessages()
		nextWrite, stopWrites := iter.Pull2(c.Writes(ctx, h.writes))
		defer stopWrites()
		if h.noMessages {
			stopMessages()
		}
		if h.noWrites {
			stopWrites()
		}
		var (
			next record
			err  error
		)
		for more := true; more; {
			if next.message == nil {
				next.message, err, _ = nextMessage()
			}
			if next.write == nil && err == nil {
				next.write, err, _ = nextWrite()
			}
			switch {
			case err != nil:
				yield(record{}, err)
				return
			case next.message.GetId() > next.write.GetRevision():
				more, next.message = yield(record{message: next.message}, nil), nil
			default:
				more, next.write = next.write != nil && yield(record{write: next.write}, nil), nil
			}
		}
	}
}
