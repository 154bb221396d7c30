package node

import (
	"bytes"
	"encoding/base64"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
)

// FuzzInvite requires that an invite survives being written again, however its lines are then broken.
func FuzzInvite(f *testing.F) {
	whole := invite{"secret", "hash", []string{"127.0.0.1:7421", "[::1]:7421"}}
	token, err := whole.token()
	if got, refusal := parseInvite(token); err != nil || refusal != nil || !reflect.DeepEqual(got, whole) {
		f.Fatalf("%v came back as %v (%v, %v)", whole, got, err, refusal)
	}
	for width, text := range []string{
		token, " " + token + "\n", token[:len(token)-4], token + "=", token[len(invitePrefix):], invitePrefix,
		`{"secret":"é\u0000","ca":"<>","peers":["a",""],"later":1}`, `{"peers":[]}`, `{"peers":"a"}`, "null",
	} {
		f.Add(text, uint8(width))
	}
	f.Fuzz(func(t *testing.T, text string, width uint8) {
		// The second form gets the fuzzer past the base 64.
		for _, token := range []string{text, invitePrefix + base64.RawURLEncoding.EncodeToString([]byte(text))} {
			parsed, err := parseInvite(token)
			if err != nil {
				if api.ReasonOf(err) != api.ReasonInvalid {
					t.Fatalf("%q gave %v", token, err)
				}
				continue
			}
			again, err := parsed.token()
			if err != nil || len(parsed.PeerAddrs) == 0 {
				t.Fatalf("%q gave %q (%v)", token, parsed, err)
			}
			for _, form := range []string{again, wrapped(again, int(width)+1), wrapped(token, int(width)+1)} {
				if got, err := parseInvite(form); err != nil || !reflect.DeepEqual(got, parsed) {
					t.Fatalf("%q gave %q (%v), want %q", form, got, err, parsed)
				}
			}
		}
	})
}

func wrapped(token string, width int) string {
	var out strings.Builder
	for i, letter := range []rune(token) {
		if i%width == 0 {
			out.WriteString("\r\n\t \u00a0")
		}
		out.WriteRune(letter)
	}
	return out.String()
}

// FuzzRecord requires that a record survives being written again, and that no changed byte gives another record.
func FuzzRecord(f *testing.F) {
	stored, err := os.ReadFile("../../testdata/format1/folder/node.json")
	if err != nil {
		f.Fatal(err)
	}
	for _, field := range []string{"n1", "17420", "format", "checksum", "\n"} {
		f.Add(stored, uint16(bytes.Index(stored, []byte(field))), byte(' '))
	}
	for _, text := range []string{`{"format":2,"name":"é<\ud800","later":[1.5]}`, `{"format":"1"}`, "{}", "null", ""} {
		f.Add([]byte(text), uint16(14), byte('3'))
	}
	f.Fuzz(func(t *testing.T, data []byte, at uint16, to byte) {
		var want, got, edited metadata
		err := want.decode(data)
		if sum, _ := checksumOf(data); err == nil && (sum == "" || want.Checksum != sum) {
			t.Fatalf("accepted %q, whose checksum is %q", data, sum)
		}
		// A refused record keeps the fields that were read, which gets the fuzzer past the checksum.
		written, err := want.encode()
		if err == nil {
			err = got.decode(written)
		}
		want.Checksum = got.Checksum
		if err != nil || got != want {
			t.Fatalf("%+v came back as %+v (%v)", want, got, err)
		}
		written[int(at)%len(written)] = to
		if edited.decode(written) == nil && edited != want {
			t.Fatalf("%q passed for %+v", written, want)
		}
	})
}
