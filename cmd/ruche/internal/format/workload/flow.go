package workload

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
	"github.com/ruchehq/ruche/internal/wire"
)

// Throttle limits the queues that name it.
type Throttle struct {
	Concurrency Number `json:"concurrency,omitempty" yaml:"concurrency,omitempty"`
	Rate        Number `json:"rate,omitempty" yaml:"rate,omitempty"`
	Per         string `json:"per,omitempty" yaml:"per,omitempty"`
	PerKey      Flag   `json:"perKey,omitempty" yaml:"perKey,omitempty"`
}

// Queue holds a queue's settings. Without Paused, applying the record neither pauses nor resumes it.
type Queue struct {
	Throttles []string `json:"throttles,omitempty" yaml:"throttles,omitempty,flow"`
	Paused    *Flag    `json:"paused,omitempty" yaml:"paused,omitempty"`
}

// Schedule says when to send a message, and what.
type Schedule struct {
	Cron         string `json:"cron" yaml:"cron"`
	TimeZone     string `json:"timeZone,omitempty" yaml:"timeZone,omitempty"`
	AllowOverlap Flag   `json:"allowOverlap,omitempty" yaml:"allowOverlap,omitempty"`
	Paused       Flag   `json:"paused,omitempty" yaml:"paused,omitempty"`
	Send         Send   `json:"send" yaml:"send"`
}

// Send is a schedule's message. Its fields have the names of the API's.
type Send struct {
	To             []string          `json:"to" yaml:"to,flow"`
	Work           Flag              `json:"work,omitempty" yaml:"work,omitempty"`
	Subject        string            `json:"subject,omitempty" yaml:"subject,omitempty"`
	Body           string            `json:"body,omitempty" yaml:"body,omitempty"`
	ContentType    string            `json:"contentType,omitempty" yaml:"contentType,omitempty"`
	CorrelationID  string            `json:"correlationId,omitempty" yaml:"correlationId,omitempty"`
	Job            string            `json:"job,omitempty" yaml:"job,omitempty"`
	Step           string            `json:"step,omitempty" yaml:"step,omitempty"`
	Headers        map[string]string `json:"headers,omitempty" yaml:"headers,omitempty"`
	FairnessKey    string            `json:"fairnessKey,omitempty" yaml:"fairnessKey,omitempty"`
	Cost           Number            `json:"cost,omitempty" yaml:"cost,omitempty"`
	Priority       Number            `json:"priority,omitempty" yaml:"priority,omitempty"`
	MaxAttempts    Number            `json:"maxAttempts,omitempty" yaml:"maxAttempts,omitempty"`
	Delay          string            `json:"delay,omitempty" yaml:"delay,omitempty"`
	ExpiresIn      string            `json:"expiresIn,omitempty" yaml:"expiresIn,omitempty"`
	Backoff        string            `json:"backoff,omitempty" yaml:"backoff,omitempty"`
	MaxBackoff     string            `json:"maxBackoff,omitempty" yaml:"maxBackoff,omitempty"`
	AttemptTimeout string            `json:"attemptTimeout,omitempty" yaml:"attemptTimeout,omitempty"`
}

// Number is a whole number. It may be written as text, since that is how every YAML scalar is read.
type Number int64

// UnmarshalJSON relies on the schema to have refused a fraction, and a number that a float cannot hold exactly.
func (n *Number) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	value, err := strconv.ParseFloat(strings.Trim(string(data), `"`), 64)
	*n = Number(value)
	return err
}

// Flag is true or false, and may be written as text too.
type Flag bool

// UnmarshalJSON relies on the schema to have refused any other word.
func (f *Flag) UnmarshalJSON(data []byte) error {
	*f = Flag(strings.EqualFold(strings.Trim(string(data), `"`), "true"))
	return nil
}

// durations pairs each of the message's durations with its field in a request, by name.
func (s *Send) durations(req *api.SendRequest) map[string]durationField {
	return map[string]durationField{
		"delay": {&s.Delay, &req.Delay}, "expiresIn": {&s.ExpiresIn, &req.ExpiresIn},
		"backoff": {&s.Backoff, &req.Backoff}, "maxBackoff": {&s.MaxBackoff, &req.MaxBackoff},
		"attemptTimeout": {&s.AttemptTimeout, &req.AttemptTimeout},
	}
}

type durationField struct {
	text  *string
	value **durationpb.Duration
}

// durationOf returns nil for a duration that is absent. Reading the record has checked the others.
func durationOf(text string) *durationpb.Duration {
	if text == "" {
		return nil
	}
	d, _ := duration.Parse(text)
	return durationpb.New(d)
}

func (s Send) toQueue() bool {
	return slices.ContainsFunc(s.To, func(to string) bool { return strings.HasPrefix(wire.Fold(to), "queue:") })
}

func (s Send) request() *api.SendRequest {
	req := &api.SendRequest{
		To: s.To, Work: bool(s.Work), Subject: s.Subject, Body: s.Body, ContentType: s.ContentType, CorrelationId: s.CorrelationID,
		Job: s.Job, Step: s.Step, Headers: s.Headers, FairnessKey: s.FairnessKey, Cost: uint64(s.Cost),
		Priority: int32(s.Priority), MaxAttempts: uint32(s.MaxAttempts),
	}
	for _, field := range s.durations(req) {
		*field.value = durationOf(*field.text)
	}
	return req
}

// addFlow adds the record's throttles, queue settings and schedules to a workload.
func (r *Record) addFlow(w *api.Workload) {
	for _, name := range slices.Sorted(maps.Keys(r.Throttles)) {
		t := r.Throttles[name]
		w.Throttles = append(w.Throttles, &api.SetThrottleRequest{
			Name: name, Concurrency: uint32(t.Concurrency), Rate: uint64(t.Rate), Per: durationOf(t.Per), PerKey: bool(t.PerKey),
		})
	}
	for _, name := range slices.Sorted(maps.Keys(r.Queues)) {
		q := r.Queues[name]
		w.Queues = append(w.Queues, &api.SetQueueRequest{Queue: name, Throttles: q.Throttles, Paused: (*bool)(q.Paused)})
	}
	for _, name := range slices.Sorted(maps.Keys(r.Schedules)) {
		s := r.Schedules[name]
		req := &api.SetScheduleRequest{Name: name, Cron: s.Cron, TimeZone: s.TimeZone, Paused: bool(s.Paused), Send: s.Send.request()}
		if s.AllowOverlap {
			req.Overlap = api.Overlap_OVERLAP_ALLOW
		}
		w.Schedules = append(w.Schedules, req)
	}
}
