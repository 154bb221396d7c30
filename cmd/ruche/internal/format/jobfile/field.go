package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/spelling"
	"github.com/ruchehq/ruche/internal/wire"
)

// These are the cluster's fixed bounds, which Describe does not list.
const (
	maxDuration    = 365 * 24 * time.Hour
	maxHeaders     = 16
	maxHeaderBytes = 4 << 10
)

// maxCost is the largest whole number that a JSON number holds exactly.
const maxCost = 1<<53 - 1

// afterPolicies maps the words of "afterPolicy". The default stays unspecified, so that stating it changes no step's content.
var afterPolicies = map[string]api.AfterPolicy{"": 0, "completed": 0, "ended": api.AfterPolicy_AFTER_POLICY_ENDED}

// fields is one line of the file. Exports from a table write null for an empty cell and 5.0 for 5,
// so null is the same as an absent field, and the counts are floats.
type fields struct {
	Step           *string      `json:"step"`
	Queue          *string      `json:"queue"`
	To             *names       `json:"to"`
	Subject        string       `json:"subject"`
	Body           body         `json:"body"`
	ContentType    string       `json:"contentType"`
	AfterSteps     names        `json:"afterSteps"`
	Priority       float64      `json:"priority"`
	MaxAttempts    *float64     `json:"maxAttempts"`
	Delay          jsonDuration `json:"delay"`
	ExpiresIn      jsonDuration `json:"expiresIn"`
	Backoff        jsonDuration `json:"backoff"`
	MaxBackoff     jsonDuration `json:"maxBackoff"`
	AttemptTimeout jsonDuration `json:"attemptTimeout"`
	RunTime        jsonTime     `json:"runTime"`
	AfterPolicy    string       `json:"afterPolicy"`
	WithInputs     bool         `json:"withInputs"`
	FairnessKey    string       `json:"fairnessKey"`
	Cost           *float64     `json:"cost"`
	Headers        headers      `json:"headers"`
}

// parseLine decodes in two passes. A body that is JSON goes to the worker as written, even if it has a repeated name
// or half of a character, so the first pass allows those and sets the body aside. The second pass is strict.
func parseLine(line string) (*api.SendRequest, error) {
	var parts struct {
		Body body           `json:"body"`
		Rest jsontext.Value `json:",embed"` //nolint:staticcheck // It knows only an older name for this option.
	}
	if err := json.Unmarshal([]byte(line), &parts, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)); err != nil {
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			return nil, fmt.Errorf("malformed JSON at column %d: %w", utf8.RuneCountInString(line[:syntax.ByteOffset])+1, syntax.Err)
		}
		return nil, fieldError(err)
	}
	f := fields{Body: parts.Body}
	if len(parts.Rest) > 0 {
		if err := json.Unmarshal(parts.Rest, &f, json.RejectUnknownMembers(true)); err != nil {
			return nil, fieldError(err)
		}
	}
	return f.request(), f.validate()
}

func (f *fields) validate() error {
	switch {
	case f.Step != nil && (*f.Step == "" || strings.Contains(*f.Step, "\x00")):
		return errors.New(`"step" is empty or holds a NUL; name the step, or leave the field out`)
	case f.Queue != nil && f.To != nil:
		return errors.New(`"queue" and "to" both say who gets it; give one, and put queue:NAME in "to" to have both`)
	case !isWhole(f.Priority, -wire.MaxPriority, wire.MaxPriority):
		return fmt.Errorf(`"priority" must be a whole number from %d to %d`, -wire.MaxPriority, wire.MaxPriority)
	case f.MaxAttempts != nil && !isWhole(*f.MaxAttempts, 1, math.MaxUint32):
		return fmt.Errorf(`"maxAttempts" must be a whole number from 1 to %d`, uint32(math.MaxUint32))
	case f.Step == nil && !f.Body.given && f.Subject == "":
		return errors.New(`the task says nothing; give it a "body", a "subject" or a "step"`)
	}
	return f.validateFlow()
}

func (f *fields) validateFlow() error {
	policy, known := afterPolicies[wire.Fold(f.AfterPolicy)]
	switch {
	case !known:
		return errors.New(`"afterPolicy" must be "completed" or "ended"`)
	case len(f.AfterSteps) == 0 && (policy != 0 || f.WithInputs):
		return errors.New(`"afterPolicy" and "withInputs" are about prerequisites; name those in "afterSteps"`)
	case f.Cost != nil && !isWhole(*f.Cost, 1, maxCost):
		return errors.New(`"cost" must be a whole number above 0`)
	case f.RunTime.value != nil && f.Delay.value != nil:
		return errors.New(`"runTime" and "delay" both say when it may start; give one`)
	}
	return nil
}

func isWhole(n, least, most float64) bool {
	return n == math.Trunc(n) && least <= n && n <= most
}

func (f *fields) request() *api.SendRequest {
	send := &api.SendRequest{
		Work: true, Step: orZero(f.Step), To: orZero(f.To), Subject: f.Subject, AfterSteps: f.AfterSteps,
		Body: f.Body.text, ContentType: cmp.Or(f.ContentType, f.Body.contentType),
		Priority: int32(f.Priority), MaxAttempts: uint32(orZero(f.MaxAttempts)),
		Delay: f.Delay.value, ExpiresIn: f.ExpiresIn.value, AttemptTimeout: f.AttemptTimeout.value,
		Backoff: f.Backoff.value, MaxBackoff: f.MaxBackoff.value, RunTime: f.RunTime.value,
		AfterPolicy: afterPolicies[wire.Fold(f.AfterPolicy)], WithInputs: f.WithInputs,
		FairnessKey: f.FairnessKey, Cost: uint64(orZero(f.Cost)), Headers: f.Headers,
	}
	if f.Queue != nil {
		send.To = []string{queueAddress(*f.Queue)}
	}
	return send
}

func orZero[T any](p *T) T {
	return *cmp.Or(p, new(T))
}

// body is a string's text, or else any other JSON as it was written.
type body struct {
	text, contentType string
	given             bool
}

func (b *body) UnmarshalJSON(data []byte) error {
	if b.given {
		return jsontext.ErrDuplicateName
	}
	b.given = true
	if data[0] != '"' {
		b.text, b.contentType = string(data), jsonType
		return nil
	}
	// The position in a wrapped error would count from the body, and not from the line.
	return errors.Unwrap(json.Unmarshal(data, &b.text))
}

// names is one name or a list of them.
type names []string

func (n *names) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		data = fmt.Appendf(nil, "[%s]", data)
	}
	if json.Unmarshal(data, (*[]string)(n)) != nil {
		return errors.New("it must be a name in quotes, or a list of them")
	}
	return nil
}

type jsonDuration struct{ value *durationpb.Duration }

func (j *jsonDuration) UnmarshalText(text []byte) error {
	d, err := duration.Parse(string(text))
	if d > maxDuration {
		return errors.New("it is longer than a year; shorten it")
	}
	j.value = durationpb.New(d)
	return err
}

type jsonTime struct{ value *timestamppb.Timestamp }

func (j *jsonTime) UnmarshalText(text []byte) error {
	t, err := duration.ParseTime(string(text))
	j.value = timestamppb.New(t)
	return err
}

type headers map[string]string

func (h *headers) UnmarshalJSON(data []byte) error {
	err := json.Unmarshal(data, (*map[string]string)(h))
	if _, unnamed := (*h)[""]; err != nil || unnamed {
		return errors.New(`it must be an object of strings, each with a name of its own, such as {"tenant": "acme"}`)
	}
	return nil
}

// expected says what JSON each Go type takes.
var expected = map[reflect.Type]string{
	reflect.TypeFor[string]():       "a string in quotes",
	reflect.TypeFor[bool]():         "true or false",
	reflect.TypeFor[jsonTime]():     `a time in quotes, such as "2030-01-31T09:00:00Z"`,
	reflect.TypeFor[float64]():      "a whole number",
	reflect.TypeFor[jsonDuration](): `a duration in quotes, such as "30s" for seconds, "1h30m" or "2d"`,
}

// fieldError names the field in a decoding error, and leaves out the Go types.
func fieldError(err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("%s: %w", refuse.Quote(syntax.JSONPointer.LastToken()), syntax.Err)
	}
	bad, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	switch name := bad.JSONPointer.LastToken(); {
	case bad.JSONPointer == "":
		return errors.New(`the line is not an object such as {"body": "Compile"}`)
	case errors.Is(err, json.ErrUnknownName):
		return unknownField(name)
	case expected[bad.GoType] != "" && bad.JSONKind != '"' || bad.Err == nil:
		return fmt.Errorf("%q must be %s", name, expected[bad.GoType])
	default:
		return fmt.Errorf("%q: %w", name, bad.Err)
	}
}

// synonyms maps other tools' names for a field, in their [spelling.Plain] form, to ours.
var synonyms = map[string]string{
	"id": "step", "name": "step", "title": "subject", "payload": "body", "data": "body", "prompt": "body", "input": "body",
	"dependson": "afterSteps", "needs": "afterSteps", "deps": "afterSteps", "after": "afterSteps",
	"timeout": "attemptTimeout", "retries": "maxAttempts", "attempts": "maxAttempts",
	"runat": "runTime", "eta": "runTime", "tenant": "fairnessKey", "inputs": "withInputs",
}

// setElsewhere says where to give the settings that belong to a whole job or queue, by their [spelling.Plain] names.
var setElsewhere = map[string]string{
	"budget": "ruche submit --budget", "maxdepth": "ruche submit --max-depth", "maxtasks": "ruche submit --max-tasks",
	"throttle": "ruche queue set", "throttles": "ruche queue set", "cron": "ruche schedule set", "schedule": "ruche schedule set",
}

func unknownField(name string) error {
	if command := setElsewhere[spelling.Plain(name)]; command != "" {
		return fmt.Errorf("%s is no setting of one task; use %s", refuse.Quote(name), command)
	}
	var known []string
	for field := range reflect.TypeFor[fields]().Fields() {
		known = append(known, field.Tag.Get("json"))
	}
	near := cmp.Or(synonyms[spelling.Plain(name)], spelling.Nearest(name, known))
	return fmt.Errorf("there is no field %s%s", refuse.Quote(name), cmp.Or(suggestion(near), `; put your own data inside "body"`))
}

// suggestion returns the end of a message that offers a name, or "" if there is no name.
func suggestion(name string) string {
	if name == "" {
		return ""
	}
	return "; " + spelling.DidYouMean(refuse.Quote(name))
}
