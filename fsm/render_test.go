package fsm

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

var (
	// noise is shown only where a story picks it.
	noise = regexp.MustCompile(`(_time|\.stamps|\.cause|\.remaining|\.queued_for|\.throttled_for|Event\.time|Event\.commit|Error\.message)$`)
	// revisionField matches the fields that hold a revision, which may have a label.
	revisionField = regexp.MustCompile(`^(id|.*Id|revision|commit|fence|parent|winner|nextPageToken)$`)
	barePattern   = regexp.MustCompile(`^[^\s{}\[\]=|"]+$`)
)

// answerOf returns a result's reply or error, or nil if it waits.
func answerOf(operation string, result Result) proto.Message {
	switch {
	case result.Err != nil:
		return result.Err
	case result.WaitOn != nil:
		return nil
	}
	return mustDecode(result.Reply.AppendTo(nil), operations[operation].response.New().Interface())
}

// eachSet visits the fields that are set, in the order of their declaration, which Range does not promise.
func eachSet(m protoreflect.Message, visit func(protoreflect.FieldDescriptor, []protoreflect.Value)) {
	for i := range m.Descriptor().Fields().Len() {
		field := m.Descriptor().Fields().Get(i)
		if !m.Has(field) {
			continue
		}
		values := []protoreflect.Value{m.Get(field)}
		if field.IsList() {
			values = nil
			for j, list := 0, m.Get(field).List(); j < list.Len(); j++ {
				values = append(values, list.Get(j))
			}
		}
		visit(field, values)
	}
}

// bind labels the first number in an answer whose path, such as deliveries.1.id, has that ending.
func (w *world) bind(label, ending string, answer proto.Message) {
	var found []uint64
	var search func(path string, m protoreflect.Message)
	search = func(path string, m protoreflect.Message) {
		eachSet(m, func(field protoreflect.FieldDescriptor, values []protoreflect.Value) {
			for i, value := range values {
				path := path + "." + field.JSONName()
				if field.IsList() {
					path += "." + strconv.Itoa(i)
				}
				if field.IsMap() {
					continue
				}
				if field.Message() != nil {
					search(path, value.Message())
				} else if n, err := strconv.ParseUint(value.String(), 10, 64); err == nil && strings.HasSuffix(path, "."+ending) {
					found = append(found, n)
				}
			}
		})
	}
	if answer != nil {
		search("", answer.ProtoReflect())
	}
	if len(found) == 0 {
		w.t.Fatalf("%s: there is no %s in %v", label, ending, answer)
	}
	w.labels[label] = found[0]
}

// render shows an answer on one line, and then a line for each record in its lists.
func (w *world) render(l line, result Result) []string {
	answer := answerOf(l.operation, result)
	if answer == nil {
		return []string{"waits"}
	}
	first, picked := []string{"ok"}, l.picked
	if result.Err != nil {
		detail := proto.CloneOf(result.Err)
		first, picked, answer, detail.Reason = []string{detail.Reason}, nil, detail, ""
	}
	if result.Replayed {
		first = append(first, "(replayed)")
	}
	var records []string
	w.renderFields(answer.ProtoReflect(), picked, func(field protoreflect.FieldDescriptor, texts []string) {
		if !field.IsList() || field.Message() == nil {
			first = append(first, renderField(field, texts))
			return
		}
		for _, text := range texts {
			records = append(records, field.JSONName()+": "+text[1:len(text)-1])
		}
	})
	for _, loss := range result.Lost {
		shown := []string{"fence", "deliveryId", "resource", "actor"}
		records = append(records, "lost: "+strings.Trim(w.renderMessage(loss, append(shown, l.picked...)), "{}"))
	}
	return append([]string{strings.Join(first, " ")}, records...)
}

func renderField(field protoreflect.FieldDescriptor, texts []string) string {
	if field.IsList() {
		return field.JSONName() + "=[" + strings.Join(texts, " ") + "]"
	}
	return field.JSONName() + "=" + texts[0]
}

// renderFields shows the fields that are picked, and the records that hold them.
func (w *world) renderFields(m protoreflect.Message, picked []string, show func(protoreflect.FieldDescriptor, []string)) {
	eachSet(m, func(field protoreflect.FieldDescriptor, values []protoreflect.Value) {
		name, within := field.JSONName(), picked
		if slices.Contains(picked, name) {
			within = nil
		} else if noise.MatchString(string(field.FullName())) {
			return
		}
		var texts []string
		for _, value := range values {
			if text := w.renderValue(field, value, within); within == nil || text[0] == '{' && text != "{}" {
				texts = append(texts, text)
			}
		}
		if texts != nil {
			show(field, texts)
		}
	})
}

func (w *world) renderValue(field protoreflect.FieldDescriptor, value protoreflect.Value, picked []string) string {
	text := value.String()
	if field.Kind() == protoreflect.BytesKind {
		text = string(value.Bytes())
	}
	switch {
	case w.digests[text] != "":
		return w.digests[text]
	case field.IsMap():
		var entries []string
		for key, entry := range value.Map().Range {
			entries = append(entries, key.String()+"="+entry.String())
		}
		if picked != nil {
			return "{}"
		}
		return "{" + strings.Join(slices.Sorted(slices.Values(entries)), " ") + "}"
	case field.Message() != nil:
		return w.renderMessage(value.Message().Interface(), picked)
	case field.Enum() != nil && field.Enum().Values().ByNumber(value.Enum()) != nil:
		return shortName(field.Enum().Values().ByNumber(value.Enum()))
	case revisionField.MatchString(field.JSONName()):
		return cmp.Or(w.labelOf(text), text)
	case len(text) > 60 && strings.Trim(text, text[:1]) == "":
		return fmt.Sprintf("%s*%d", text[:1], len(text))
	case !barePattern.MatchString(text):
		return strconv.Quote(text)
	}
	return text
}

func (w *world) renderMessage(message proto.Message, picked []string) string {
	switch m := message.(type) {
	case *durationpb.Duration:
		return m.AsDuration().String()
	case *timestamppb.Timestamp:
		return m.AsTime().Format(time.TimeOnly)
	case *anypb.Any:
		inner, err := m.UnmarshalNew()
		if err != nil {
			w.t.Fatalf("unpack %s: %v", m.TypeUrl, err)
		}
		message = inner
	}
	var parts []string
	w.renderFields(message.ProtoReflect(), picked, func(field protoreflect.FieldDescriptor, texts []string) {
		parts = append(parts, renderField(field, texts))
	})
	return "{" + strings.Join(parts, " ") + "}"
}

func (w *world) labelOf(number string) string {
	for _, label := range slices.Sorted(maps.Keys(w.labels)) {
		if formatID(w.labels[label]) == number {
			return label
		}
	}
	return ""
}
