package fsm

import (
	"encoding/hex"
	"maps"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/wire"
)

func TestTableMatchesServices(t *testing.T) {
	if len(allOperations()) != len(operations) {
		t.Error("two rows have the same name")
	}
	unserved := maps.Clone(operations)
	for _, method := range wire.Methods() {
		op := operations[string(method.Name())]
		delete(unserved, string(method.Name()))
		switch {
		case method.IsStreamingServer():
		case op == nil:
			t.Errorf("%s has no row", method.Name())
		case op.request.Descriptor() != method.Input() || op.response.Descriptor() != method.Output():
			t.Errorf("the row of %s has other messages than its RPC", op.name)
		}
	}
	for name, op := range unserved {
		if op.caller != inviteOnly && op.caller != memberOnly && !op.forGateway {
			t.Errorf("%s has no RPC", name)
		}
	}
}

// Clients and the transport put meta and header in place without decoding the rest.
func TestEnvelopeIsFieldOne(t *testing.T) {
	check := func(message protoreflect.MessageDescriptor, name protoreflect.Name, kind protoreflect.FullName) {
		first := message.Fields().ByNumber(1)
		if first == nil || first.Name() != name || first.Message() == nil || first.Message().FullName() != kind {
			t.Errorf("field 1 of %s is not %s", message.Name(), name)
		}
	}
	for _, op := range operations {
		check(op.request.Descriptor(), "meta", "ruche.v1.Meta")
		check(op.response.Descriptor(), "header", "ruche.v1.Header")
	}
}

func TestRequestsHaveACanonicalForm(t *testing.T) {
	var check func(message protoreflect.MessageDescriptor)
	check = func(message protoreflect.MessageDescriptor) {
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			if i > 0 && field.Number() < message.Fields().Get(i-1).Number() {
				t.Errorf("%s is declared out of order", field.FullName())
			}
			// The form of a plain bool is its presence, which cannot tell true from false in a list.
			if field.IsMap() && field.MapKey().Kind() != protoreflect.StringKind || field.Kind() == protoreflect.BoolKind && field.IsList() {
				t.Fatalf("%s has no canonical form", field.FullName())
			}
			if field.Message() != nil {
				check(field.Message())
				continue
			}
			var w hasher
			// It panics on a kind that it does not know.
			w.value(field, sampleOf(field))
			if w.err != nil {
				t.Errorf("%s: %v", field.FullName(), w.err)
			}
		}
	}
	for _, op := range operations {
		check(op.request.Descriptor())
	}
}

func sampleOf(field protoreflect.FieldDescriptor) protoreflect.Value {
	if field.IsList() {
		return dynamicpb.NewMessage(field.ContainingMessage()).NewField(field).List().NewElement()
	}
	return field.Default()
}

func contentOf(t *testing.T, a attempt) string {
	t.Helper()
	r, err := a.prepare()
	if err != nil {
		t.Fatal(err)
	}
	return hex.EncodeToString(r.Command.Content)
}

// Receipts outlive upgrades: if this hash changes, a retry across one gets KEY_REUSED.
func TestContentHashIsPinned(t *testing.T) {
	l := newWorld(t).parse("a Commit steps=[{put={key=k value=é parent=0}} {send={to=[a b] work=true maxAttempts=3}} " +
		"{finish={deliveryId=7 fence=300 outcome=failed}} {take={ttl=1.5s}}]")
	if got, want := contentOf(t, l.attempt), "018a473579d62a0d610a6bfbde93754a"; got != want {
		t.Errorf("the content hash is %s, want %s", got, want)
	}
}

func TestContentTellsRequestsApart(t *testing.T) {
	w := newWorld(t)
	seen := map[string]string{}
	for _, text := range []string{
		"a Put key=k", "a Put key=k parent=0", "a Delete key=k", "a Put value=k", "a Put key=k value=v", "a Put key=kv",
		"a Send to=[a b]", "a Send to=[b a]", "a Send to=ab", "a Send to=ab work=true",
		"a Commit steps=[{take={}} {}]", "a Commit steps=[{} {take={}}]",
		"a SetQueue", "a SetQueue paused=true", "a SetQueue paused=false",
		"a Send headers={a=b}", "a Send headers={b=a}", "a Send headers={a=b b=a}", "a Progress usage={a=1}", "a Progress usage={a=2}",
	} {
		content := contentOf(t, w.parse(text).attempt)
		if seen[content] != "" {
			t.Errorf("%q and %q have the same content", text, seen[content])
		}
		seen[content] = text
	}
}

func TestContentIgnoresMetaWaitAndEncoding(t *testing.T) {
	w := newWorld(t)
	plain := w.parse("a Take deliveryId=7 limit=2").attempt
	dressed := w.parse("a Take deliveryId=7 limit=2 wait=1s epoch=3 leaseId=4").attempt
	reordered := plain
	reordered.payload = slices.Concat(w.parse("a Take limit=2").payload, w.parse("a Take deliveryId=7").payload)
	for _, same := range []attempt{dressed, reordered} {
		if contentOf(t, same) != contentOf(t, plain) {
			t.Errorf("%x has other content than %x", same.payload, plain.payload)
		}
	}
}

func TestPrepareRefusesWhatTheSchemaDoesNotAllow(t *testing.T) {
	field := func(number protowire.Number, data []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), data)
	}
	for name, payload := range map[string][]byte{
		"truncated":             field(2, []byte("key"))[:3],
		"not UTF-8":             field(2, []byte{0xff}),
		"unknown field":         field(99, nil),
		"unknown field in meta": field(1, field(99, nil)),
		"wrong wire type":       field(4, nil),
	} {
		if _, err := Prepare("Put", nil, payload); err.GetReason() != api.ReasonInvalid {
			t.Errorf("%s: got %v, want INVALID", name, err)
		}
	}
}
