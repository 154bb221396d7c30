package jobfile

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
)

func cluster() Cluster {
	planner := &api.Agent{Name: "planner", Groups: []string{"alone"}, Grants: []*api.Grant{
		{Action: api.Action_ACTION_SEND, Pattern: "queue:q*"}, {Action: api.Action_ACTION_SEND, Pattern: "agent:*"},
	}}
	return Cluster{
		Limits: &api.Limits{NameBytes: 30, BodyBytes: 50, RequestBytes: 1000, Recipients: 2},
		Sender: planner,
		Agents: []*api.Agent{planner, {Name: "bob"}, {Name: "gone", Revoked: true}},
		Steps:  map[string]bool{"earlier": true},
	}
}

func read(t *testing.T, text string) []Task {
	t.Helper()
	tasks, problems := Read(text, "q", cluster())
	if problems != nil {
		t.Fatalf("%q has problems: %v", text, problems)
	}
	return tasks
}

func TestEveryFieldIsRead(t *testing.T) {
	got := read(t, `{"step": "s", "to": ["bob", "queue:q2"], "subject": "S", "body": {"n": 1}, "afterSteps": "earlier", "priority": -5.0, `+
		`"maxAttempts": 3, "delay": "1 min", "expiresIn": "2d", "backoff": "1.5s", "maxBackoff": null, "attemptTimeout": "1h30m"}`)[0].Send
	want := &api.SendRequest{
		Work: true, Step: "s", To: []string{"bob", "queue:q2"}, Subject: "S", Body: `{"n": 1}`, ContentType: "application/json",
		AfterSteps: []string{"earlier"}, Priority: -5, MaxAttempts: 3, Delay: durationpb.New(time.Minute),
		ExpiresIn: durationpb.New(48 * time.Hour), Backoff: durationpb.New(1500 * time.Millisecond),
		AttemptTimeout: durationpb.New(90 * time.Minute),
	}
	if !proto.Equal(got, want) {
		t.Errorf("got {%v}, want {%v}", got, want)
	}
}

func TestHowAFileWasSavedChangesNoTask(t *testing.T) {
	const a, b = `{"body": "a", "subject": "é"}`, `{"body": "b"}`
	want := read(t, a+"\n"+b)
	for _, text := range []string{
		"\ufeff" + a + "\r\n" + b + "\r\n\x1a", a + "\r" + b + "\r", "\n \t\n" + a + "  \n\n\ufeff" + b + "\n\n",
		`{"subject":"\u00e9","body":"a"}` + "\n" + b,
	} {
		got := read(t, text)
		if len(got) != 2 || !proto.Equal(got[0].Send, want[0].Send) || !proto.Equal(got[1].Send, want[1].Send) {
			t.Errorf("%q gives %v", text, got)
		}
	}
}

func TestABodyThatIsJSONStaysAsWritten(t *testing.T) {
	for _, body := range []string{`null`, `1.50`, `[ 1,2 ]`, `{"a": 1, "a": 2}`, `{"cut": "\ud83d"}`} {
		got := read(t, `{"to": null, "queue": "q", "afterSteps": null, "body": `+body+` }`)[0].Send
		if got.Body != body || got.ContentType != jsonType {
			t.Errorf("%s gives {%v}", body, got)
		}
	}
}

func TestAStepOnAnInvalidLineIsNotAlsoReportedMissing(t *testing.T) {
	_, problems := Read(`{"step": "first", "delay": 1}`+"\n"+`{"step": "second", "afterSteps": "first"}`, "q", cluster())
	if len(problems) != 1 || problems[0].Line != 1 {
		t.Errorf("got %v", problems)
	}
}

// If a derived name changed, a rerun after an upgrade would send its task again.
func TestDerivedNamesAreFixedAndRepeatedLinesAreDistinct(t *testing.T) {
	tasks := read(t, "{\"body\": \"a\"}\n{\"body\": \"a\"}")
	if first, second := tasks[0].Send.Step, tasks[1].Send.Step; first != "task-3f714f8a42a4e223" || second != first+"-2" {
		t.Errorf("the steps are %s and %s", first, second)
	}
}

func TestAProblemNamesItsLineAndCause(t *testing.T) {
	for line, cause := range map[string]string{
		`{"body": "a",}`:                                     "at column 13: invalid character ','",
		`{'body': 'a'}`:                                      "at column 2: invalid character",
		`{"body": "C:\dir"}`:                                 "at column 13: invalid escape sequence",
		`{"body": "a"} {"body": "b"}`:                        "at column 15: invalid character '{' after top-level value",
		`{"body": "a`:                                        "at column 12: unexpected EOF",
		`{"subject": "é", “body”: "a"}`:                      "at column 18: invalid character '“'",
		`{"subject": "\ud83d"}`:                              `"subject": invalid surrogate pair`,
		`{"step": "a", "step": null}`:                        `"step": duplicate`,
		`{"Body": "a"}`:                                      `did you mean "body"`,
		`{"step": ""}`:                                       "is empty",
		`{"step": "s", "to": [7]}`:                           `"to": it must be a name in quotes`,
		`{"step": "s", "priority": "1"}`:                     `"priority" must be a whole number`,
		`{"step": "s", "maxAttempts": 0}`:                    "from 1 to",
		`{"step": "s", "delay": "soon"}`:                     `"delay": it must be a duration`,
		`{"step": "s", "delay": ""}`:                         `"delay": it must be a duration`,
		`{"body": "\ud83d"}`:                                 `"body": invalid surrogate pair`,
		`# note`:                                             "at column 1: invalid character '#'",
		`"text"`:                                             "not an object",
		`{}`:                                                 "says nothing",
		`{"body": "a", "body": "b"}`:                         `"body": duplicate`,
		`{"max_attempts": 2}`:                                `did you mean "maxAttempts"`,
		`{"after": ["ok"]}`:                                  `did you mean "afterSteps"`,
		`{"colour": "red"}`:                                  `inside "body"`,
		`{"step": 7}`:                                        "must be a string",
		`{"step": "ok"}`:                                     "already on line 1",
		`{"step": "s", "priority": 1001}`:                    "from -1000 to 1000",
		`{"step": "s", "maxAttempts": 1.5}`:                  "whole number",
		`{"step": "s", "delay": 30}`:                         `"30s" for seconds`,
		`{"step": "s", "delay": "60 weeks"}`:                 "longer than a year",
		`{"step": "s", "expiresIn": "0s"}`:                   "expire before it is available",
		`{"step": "s", "afterSteps": "earlyer"}`:             `did you mean "earlier"`,
		`{"step": "s", "afterSteps": ["s"]}`:                 "in a circle",
		`{"queue": "q", "to": "bob"}`:                        "give one",
		`{"step": "s", "queue": "q q"}`:                      "no valid queue name",
		`{"step": "s", "queue": "other"}`:                    "no send grant on queue:other",
		`{"step": "s", "to": "gone"}`:                        "revoked",
		`{"step": "s", "to": "group:alone"}`:                 "no members",
		`{"body": "` + strings.Repeat("x", 51) + `"}`:        "51 bytes",
		`{"step": "s", "to": ["bob", "planner", "queue:q"]}`: "3 recipients",
	} {
		tasks, problems := Read("{\"step\": \"ok\"}\r\n\r\n"+line, "q", cluster())
		if tasks != nil || len(problems) != 1 || problems[0].Line != 3 || !strings.Contains(problems[0].Cause, cause) {
			t.Errorf("%s gives %v, want %q on line 3", line, problems, cause)
		}
	}
}

func TestAFileOfAnotherKindIsNamedOnce(t *testing.T) {
	for text, cause := range map[string]string{
		" \n": "no tasks", "[\n{\"body\": \"a\"}\n]": "one JSON list", "{\n\"body\": \"a\"\n}": "several lines",
		`{"body": "a"}`: "no recipient",
	} {
		if _, problems := Read(text, "", cluster()); len(problems) != 1 || !strings.Contains(problems[0].Cause, cause) {
			t.Errorf("%q gives %v, want %q", text, problems, cause)
		}
	}
}
