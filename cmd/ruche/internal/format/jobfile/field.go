package jobfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// maxSpan is the cluster's fixed bound on a duration, which Describe does not list.
const maxSpan = 365 * 24 * time.Hour

// setter reads one field's value. Its error completes a sentence that begins with the field's name.
type setter func(value json.RawMessage) error

func fieldsOf(send *api.SendRequest) map[string]setter {
	return map[string]setter{
		"step":           into(&send.Step, stepOf),
		"queue":          into(&send.To, queueOf),
		"to":             into(&send.To, textsOf),
		"subject":        into(&send.Subject, textOf),
		"body":           into(&send.Body, bodyOf),
		"contentType":    into(&send.ContentType, textOf),
		"afterSteps":     into(&send.AfterSteps, textsOf),
		"priority":       into(&send.Priority, wholeOf[int32](-wire.MaxPriority, wire.MaxPriority)),
		"maxAttempts":    into(&send.MaxAttempts, wholeOf[uint32](1, math.MaxUint32)),
		"delay":          into(&send.Delay, spanOf),
		"expiresIn":      into(&send.ExpiresIn, spanOf),
		"backoff":        into(&send.Backoff, spanOf),
		"maxBackoff":     into(&send.MaxBackoff, spanOf),
		"attemptTimeout": into(&send.AttemptTimeout, spanOf),
	}
}

func into[T any](field *T, read func(json.RawMessage) (T, error)) setter {
	return func(value json.RawMessage) error {
		v, err := read(value)
		if err == nil {
			*field = v
		}
		return err
	}
}

// sendOf reads all the fields that it can.
func sendOf(members []member) (send *api.SendRequest, faults []error) {
	send = &api.SendRequest{Work: true}
	fields, seen, given := fieldsOf(send), map[string]bool{}, map[string]json.RawMessage{}
	for _, m := range members {
		switch set := fields[m.name]; {
		case set == nil:
			faults = append(faults, unknownField(m.name, slices.Sorted(maps.Keys(fields))))
		case seen[m.name]:
			faults = append(faults, fmt.Errorf("%q is repeated; give it once", m.name))
		case string(m.value) == "null" && m.name != "body":
			// Exports from a table write null for an empty cell.
		default:
			given[m.name] = m.value
			if err := set(m.value); err != nil {
				faults = append(faults, fmt.Errorf("%q %w", m.name, err))
			}
		}
		seen[m.name] = true
	}
	if given["queue"] != nil && given["to"] != nil {
		faults = append(faults, errors.New(`"queue" and "to" both say who gets it; give one, and put queue:NAME in "to" to have both`))
	}
	if body := given["body"]; body != nil && body[0] != '"' {
		send.ContentType = cmp.Or(send.ContentType, jsonType)
	}
	if len(faults) == 0 && given["body"] == nil && given["step"] == nil && send.Subject == "" {
		faults = append(faults, errors.New(`the task says nothing; give it a "body", a "subject" or a "step"`))
	}
	return send, faults
}

// otherWords maps what other tools call a field, in lower case and without separators, to ours.
var otherWords = map[string]string{
	"id": "step", "name": "step", "title": "subject", "payload": "body", "data": "body", "prompt": "body", "input": "body",
	"dependson": "afterSteps", "needs": "afterSteps", "deps": "afterSteps", "after": "afterSteps",
	"timeout": "attemptTimeout", "retries": "maxAttempts", "attempts": "maxAttempts",
}

func unknownField(name string, known []string) error {
	plain := strings.NewReplacer("_", "", "-", "", " ", "").Replace(wire.Fold(name))
	if near := cmp.Or(otherWords[plain], nearest(plain, known)); near != "" {
		return fmt.Errorf("there is no field %s; did you mean %q?", refuse.Quote(name), near)
	}
	return fmt.Errorf(`there is no field %s; put your own data inside "body"`, refuse.Quote(name))
}

// nearest returns the candidate that text is most likely a slip for, or "".
func nearest(text string, candidates []string) (near string) {
	const longest = 200
	within := min((len(text)+1)/2, 2)
	for _, candidate := range candidates {
		if len(text) > longest || len(candidate) > len(text)+within {
			continue
		}
		if distance := levenshtein.ComputeDistance(wire.Fold(text), wire.Fold(candidate)); distance <= within {
			near, within = candidate, distance-1
		}
	}
	return near
}

// escapes matches each escape in a JSON string, and captures half of a surrogate pair that stands alone.
var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.`)

func textOf(value json.RawMessage) (text string, err error) {
	if value[0] != '"' {
		return "", fmt.Errorf("must be a string in quotes, not %s", kindOf(value))
	}
	// The decoder puts U+FFFD for such a half, in silence.
	if err = json.Unmarshal(value, &text); strings.ContainsRune(text, '\uFFFD') {
		for _, match := range escapes.FindAllSubmatch(value, -1) {
			if match[1] != nil {
				return "", fmt.Errorf("holds %s, which is half of a character; the text was probably cut there", match[1])
			}
		}
	}
	return text, err
}

func textsOf(value json.RawMessage) ([]string, error) {
	var items []json.RawMessage
	if value[0] != '[' || json.Unmarshal(value, &items) != nil {
		items = []json.RawMessage{value}
	}
	texts := make([]string, len(items))
	for i, item := range items {
		if item[0] != '"' {
			return nil, fmt.Errorf("must be a name in quotes or a list of them, but has %s", kindOf(item))
		}
		var err error
		if texts[i], err = textOf(item); err != nil {
			return nil, err
		}
	}
	return texts, nil
}

func stepOf(value json.RawMessage) (string, error) {
	step, err := textOf(value)
	if err == nil && (step == "" || strings.Contains(step, "\x00")) {
		err = errors.New("is empty or holds a NUL; name the step, or leave the field out")
	}
	return step, err
}

func queueOf(value json.RawMessage) ([]string, error) {
	queue, err := textOf(value)
	return []string{queueAddress(queue)}, err
}

func bodyOf(value json.RawMessage) (string, error) {
	if value[0] == '"' {
		return textOf(value)
	}
	return string(value), nil
}

// wholeOf takes 5.0 for 5, as exports from a table write it.
func wholeOf[T int32 | uint32](least, most T) func(json.RawMessage) (T, error) {
	return func(value json.RawMessage) (T, error) {
		if kind := kindOf(value); kind != "a number" {
			return 0, fmt.Errorf("must be a number, not %s", kind)
		}
		n, _ := strconv.ParseFloat(string(value), 64)
		if n != math.Trunc(n) || n < float64(least) || n > float64(most) {
			return 0, fmt.Errorf("must be a whole number from %d to %d, not %.24s", least, most, value)
		}
		return T(n), nil
	}
}

func spanOf(value json.RawMessage) (*durationpb.Duration, error) {
	if kindOf(value) == "a number" {
		return nil, fmt.Errorf(`needs a unit and quotes, such as "%.24ss" for seconds`, value)
	}
	text, err := textOf(value)
	if err != nil {
		return nil, err
	}
	d, err := duration.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("is %s; %w", refuse.Quote(text), err)
	}
	if d > maxSpan {
		return nil, errors.New("is longer than a year; shorten it")
	}
	return durationpb.New(d), nil
}
