package testtraces

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
)

// Span is one that has been received. Its ids are in hex, and its attributes are text.
type Span struct {
	Name, Service, Scope     string
	Trace, ID, Parent, State string
	Kind                     tracepb.Span_SpanKind
	Start, End               time.Time
	Attributes               map[string]string
	Failed                   bool
	// hasText is set if it has a status description or an event.
	hasText bool
}

// Length returns how long the span took.
func (s *Span) Length() time.Duration { return s.End.Sub(s.Start) }

// TraceParent returns the header that names the span, if it is sampled.
func (s *Span) TraceParent() string { return fmt.Sprintf("00-%s-%s-01", s.Trace, s.ID) }

// Spans is a list of spans in no order.
type Spans []*Span

// Named returns those whose names begin with a prefix.
func (spans Spans) Named(prefix string) Spans {
	return slices.DeleteFunc(slices.Clone(spans), func(s *Span) bool { return !strings.HasPrefix(s.Name, prefix) })
}

// Usage returns the sums of the spans' usage.
func (spans Spans) Usage() map[string]uint64 {
	sums := map[string]uint64{}
	for _, s := range spans {
		for key, value := range s.Attributes {
			if name, isUsage := strings.CutPrefix(key, "ruche.usage."); isUsage {
				// A value that is not a whole number adds nothing, so the sum comes out wrong.
				amount, _ := strconv.ParseUint(value, 10, 64)
				sums[name] += amount
			}
		}
	}
	return sums
}

// Tree returns an outline of the spans, with the outcome and the error type of each. Children are in alphabetical order.
func (spans Spans) Tree() string {
	children, known := map[string]Spans{}, spans.byID()
	for _, s := range spans {
		parent := s.Parent
		if known[parent] == nil {
			parent = ""
		}
		children[parent] = append(children[parent], s)
	}
	var outline func(parent, indent string) string
	outline = func(parent, indent string) string {
		var branches []string
		for _, s := range children[parent] {
			line := strings.TrimSpace(s.Name + " " + s.Attributes["ruche.outcome"])
			if s.Failed {
				line += " error=" + s.Attributes["error.type"]
			}
			branches = append(branches, indent+line+"\n"+outline(s.ID, indent+"  "))
		}
		slices.Sort(branches)
		return strings.Join(branches, "")
	}
	return outline("", "")
}

// Outline is Tree without the times in a queue, with that queue's name written as Q. It begins with a line break.
func (spans Spans) Outline(queue string) string {
	outline := "\n"
	for line := range strings.Lines(strings.ReplaceAll(spans.Tree(), "queue:"+queue, "Q")) {
		if !strings.Contains(line, " queued ") && !strings.Contains(line, " throttled ") {
			outline += line
		}
	}
	return outline
}

func (spans Spans) byID() map[string]*Span {
	known := map[string]*Span{}
	for _, s := range spans {
		known[s.ID] = s
	}
	return known
}

// CheckOneTrace demands one trace with one root and no orphan, whose spans keep to docs/tracing.md.
func (spans Spans) CheckOneTrace(t testing.TB) {
	t.Helper()
	known, roots := spans.byID(), 0
	for _, s := range spans {
		if s.Parent == "" {
			roots++
		} else if known[s.Parent] == nil {
			t.Errorf("%s is an orphan", s.Name)
		}
		if s.Trace != spans[0].Trace {
			t.Errorf("%s and %s are in different traces", s.Name, spans[0].Name)
		}
		if s.Scope == "ruche" {
			s.check(t, known[s.Parent])
		}
	}
	if roots != 1 || len(known) != len(spans) {
		t.Errorf("%d spans have %d ids and %d roots", len(spans), len(known), roots)
	}
	if queued, ran := len(spans.Named("queued ")), len(spans.Named("process ")); queued != ran {
		t.Errorf("%d attempts were queued, and %d ran", queued, ran)
	}
	if t.Failed() {
		t.Fatalf("the spans are:\n%s", spans.Tree())
	}
}

const ofAttempt = "messaging.system messaging.destination.name messaging.message.id ruche.delivery.id ruche.attempt"

// contract holds each operation's kind of span, and the attributes that it always has.
var contract = map[string]struct {
	kind       tracepb.Span_SpanKind
	attributes string
}{
	"send":      {tracepb.Span_SPAN_KIND_PRODUCER, "messaging.system messaging.operation.name messaging.operation.type"},
	"queued":    {tracepb.Span_SPAN_KIND_INTERNAL, ofAttempt},
	"throttled": {tracepb.Span_SPAN_KIND_INTERNAL, ofAttempt},
	"process":   {tracepb.Span_SPAN_KIND_CONSUMER, ofAttempt + " messaging.operation.name messaging.operation.type ruche.agent ruche.outcome"},
	"step":      {tracepb.Span_SPAN_KIND_INTERNAL, ""},
}

func (s *Span) check(t testing.TB, parent *Span) {
	t.Helper()
	operation, _, _ := strings.Cut(s.Name, " ")
	want := contract[operation]
	if s.Kind != want.kind || s.hasText || s.Length() < 0 || s.Failed != (s.Attributes["error.type"] != "") {
		t.Errorf("this span breaks the contract: %+v", s)
	}
	for key := range strings.FieldsSeq(want.attributes) {
		if s.Attributes[key] == "" {
			t.Errorf("%s has no %s", s.Name, key)
		}
	}
	for key, value := range s.Attributes {
		if value == "" {
			t.Errorf("%s has an empty %s", s.Name, key)
		}
	}
	// Some SDKs keep times as floats.
	const rounding = time.Millisecond
	if operation == "throttled" && (parent == nil || !strings.HasPrefix(parent.Name, "queued ") ||
		s.Start.Sub(parent.Start).Abs() > rounding || s.End.Sub(parent.End) > rounding) {
		t.Errorf("%+v is not the first part of a time in the queue: %+v", s, parent)
	}
}
