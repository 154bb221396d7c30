package fsm

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ruchehq/ruche/internal/wire"
)

// The syntax of a call is described in testdata/scenarios/README.md.

var (
	tokenPattern  = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|[{}\[\]=|]|[^\s{}\[\]=|]+`)
	labelPattern  = regexp.MustCompile(`^(\$\w+)([+-]\d+)?$`)
	repeatPattern = regexp.MustCompile(`^(\w)\*(\d+)$`)
)

// labels name ids and revisions, so that a story survives a change in their numbering.
type labels map[string]uint64

// line is one parsed call.
type line struct {
	attempt
	// picked are the only fields to show, if there are any.
	picked []string
	// binds pairs each new label with a field of the answer.
	binds [][2]string
}

type parser struct {
	*world
	text   string
	tokens []string
}

func (w *world) parse(text string) line {
	p := &parser{w, text, tokenPattern.FindAllString(text, -1)}
	l := line{attempt: attempt{caller: p.next(), operation: p.next()}}
	if op := operations[l.operation]; op != nil {
		message := op.request.New()
		for !p.at("", "|", "->") {
			p.field(message)
		}
		l.payload = encode(message.Interface())
	}
	if p.skip("|") {
		for !p.at("", "->") {
			l.picked = append(l.picked, p.next())
		}
	}
	for p.skip("->"); !p.at(""); {
		label := p.next()
		p.expect("=")
		l.binds = append(l.binds, [2]string{label, p.next()})
	}
	return l
}

func (p *parser) check(ok bool, problem any) {
	if !ok {
		p.t.Fatalf("%s: %v", p.text, problem)
	}
}

// at takes "" to mean the end of the line.
func (p *parser) at(tokens ...string) bool {
	if len(p.tokens) == 0 {
		return slices.Contains(tokens, "")
	}
	return slices.Contains(tokens, p.tokens[0])
}

func (p *parser) next() string {
	p.check(!p.at(""), "the line ends too soon")
	token := p.tokens[0]
	p.tokens = p.tokens[1:]
	return token
}

func (p *parser) skip(token string) bool {
	return p.at(token) && p.next() == token
}

func (p *parser) expect(token string) {
	p.check(p.skip(token), "expected "+token)
}

// field reads NAME=VALUE. A name that a request lacks is looked for in its meta.
func (p *parser) field(m protoreflect.Message) {
	name, fields := p.next(), m.Descriptor().Fields()
	if meta := fields.ByName("meta"); meta != nil && fields.ByJSONName(name) == nil {
		m, fields = m.Mutable(meta).Message(), meta.Message().Fields()
	}
	field := fields.ByJSONName(name)
	p.check(field != nil, "no field "+name)
	p.expect("=")
	if field.IsMap() {
		for p.expect("{"); !p.skip("}"); {
			key := protoreflect.ValueOf(p.string(p.next())).MapKey()
			p.expect("=")
			m.Mutable(field).Map().Set(key, p.value(field.MapValue(), protoreflect.Value{}))
		}
		return
	}
	if !field.IsList() {
		m.Set(field, p.value(field, m.NewField(field)))
		return
	}
	list := m.Mutable(field).List()
	if !p.skip("[") {
		list.Append(p.value(field, list.NewElement()))
		return
	}
	for !p.skip("]") {
		list.Append(p.value(field, list.NewElement()))
	}
}

func (p *parser) value(field protoreflect.FieldDescriptor, empty protoreflect.Value) protoreflect.Value {
	token := p.next()
	switch field.Kind() {
	case protoreflect.StringKind:
		return protoreflect.ValueOf(p.string(token))
	case protoreflect.BytesKind:
		return protoreflect.ValueOf([]byte(p.string(token)))
	case protoreflect.BoolKind:
		return protoreflect.ValueOf(token == "true")
	case protoreflect.Uint64Kind:
		return protoreflect.ValueOf(p.number(token))
	case protoreflect.Uint32Kind:
		return protoreflect.ValueOf(uint32(p.number(token)))
	case protoreflect.Int64Kind:
		return protoreflect.ValueOf(int64(p.number(token)))
	case protoreflect.Int32Kind:
		return protoreflect.ValueOf(int32(p.number(token)))
	case protoreflect.EnumKind:
		for i := range field.Enum().Values().Len() {
			if value := field.Enum().Values().Get(i); shortName(value) == token {
				return protoreflect.ValueOf(value.Number())
			}
		}
		return protoreflect.ValueOf(protoreflect.EnumNumber(p.number(token)))
	}
	if at, err := time.Parse(time.RFC3339, token); err == nil {
		return protoreflect.ValueOf(timestamppb.New(at).ProtoReflect())
	}
	if token != "{" {
		duration, err := time.ParseDuration(token)
		p.check(err == nil, err)
		return protoreflect.ValueOf(durationpb.New(duration).ProtoReflect())
	}
	for !p.skip("}") {
		p.field(empty.Message())
	}
	return empty
}

func (p *parser) string(token string) string {
	if text, err := strconv.Unquote(token); err == nil {
		return text
	}
	if caller, ok := strings.CutPrefix(token, "#"); ok {
		return hex.EncodeToString(credentialOf(caller))
	}
	if content, ok := strings.CutPrefix(token, "%"); ok {
		sum := sha256.Sum256([]byte(p.string(content)))
		digest := digestPrefix + hex.EncodeToString(sum[:])
		if p.digests == nil {
			p.digests = map[string]string{}
		}
		p.digests[digest] = token
		return digest
	}
	if parts := repeatPattern.FindStringSubmatch(token); parts != nil {
		return strings.Repeat(parts[1], int(p.number(parts[2])))
	}
	if labelPattern.MatchString(token) {
		return formatID(p.number(token))
	}
	return token
}

func (p *parser) number(token string) uint64 {
	var base uint64
	if parts := labelPattern.FindStringSubmatch(token); parts != nil {
		var known bool
		base, known = p.labels[parts[1]]
		if parts[1] == "$now" {
			base, known = p.m.Header().Revision, true
		}
		p.check(known, "no label "+parts[1])
		token = parts[2]
		if token == "" {
			return base
		}
	}
	n, err := strconv.ParseInt(token, 10, 64)
	p.check(err == nil, err)
	return base + uint64(n)
}

// shortName turns DELIVERY_STATE_READ into read.
func shortName(value protoreflect.EnumValueDescriptor) string {
	zero := value.Parent().(protoreflect.EnumDescriptor).Values().Get(0)
	return wire.Fold(strings.TrimPrefix(string(value.Name()), strings.TrimSuffix(string(zero.Name()), "UNSPECIFIED")))
}
