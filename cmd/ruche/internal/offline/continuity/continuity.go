// Package continuity gathers what an agent needs to go on with no cluster. It only reads, and its file holds no token.
package continuity

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/textfile"
)

const schema = "ruche.continuity.v1"

// State is an agent's view. Each part was read by itself, at Revision or later.
type State struct {
	Schema     string    `json:"schema"`
	ExportTime time.Time `json:"exportTime"`
	ClusterID  string    `json:"clusterId"`
	Epoch      uint64    `json:"epoch,string"`
	Revision   uint64    `json:"revision,string"`

	Agent      Item[api.Agent]      `json:"agent"`
	Cursor     uint64               `json:"cursor,string"`
	Deliveries []Item[api.Delivery] `json:"deliveries"`
	// Entries has revision 0 for a key that was asked for and does not exist.
	Entries []Item[api.Entry] `json:"entries"`
}

// Item is a message of the API, under the API's own JSON names.
type Item[M any] struct{ Is *M }

// MarshalJSON writes zero values too, as the API does.
func (i Item[M]) MarshalJSON() ([]byte, error) {
	return protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(any(i.Is).(proto.Message))
}

// UnmarshalJSON ignores fields that a later release added.
func (i *Item[M]) UnmarshalJSON(data []byte) error {
	i.Is = new(M)
	return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, any(i.Is).(proto.Message))
}

// Parse reads an export.
func Parse(raw string) (*State, error) {
	text, err := textfile.Decode(raw)
	if err != nil {
		return nil, err
	}
	s := &State{}
	if err := json.Unmarshal([]byte(text), s); err != nil {
		return nil, fmt.Errorf("it is no %s export, or is damaged: %w", schema, err)
	}
	if s.Schema != schema || s.Agent.Is == nil {
		return nil, errors.New("it is no " + schema + " export")
	}
	return s, nil
}

// Gather returns the calling agent's state, with no keys yet.
func Gather(ctx context.Context, c *client.Client, caller *api.GetCallerResponse) (*State, error) {
	// A lease is runtime state, so it is not exported.
	agent, header := proto.CloneOf(caller.Agent), caller.Header
	agent.Lease = nil
	s := &State{
		Schema: schema, ExportTime: time.Now().UTC().Truncate(time.Second), ClusterID: header.GetClusterId(), Epoch: header.GetEpoch(),
		Revision: header.GetRevision(), Agent: Item[api.Agent]{agent}, Cursor: caller.Cursor,
		Deliveries: []Item[api.Delivery]{}, Entries: []Item[api.Entry]{},
	}
	seen := map[uint64]bool{}
	for _, req := range []*api.ListDeliveriesRequest{{Held: true}, {}} {
		listed, err := pages.All(ctx, c.ListDeliveries, req)
		if err != nil {
			return nil, err
		}
		for _, d := range listed.Deliveries {
			if seen[d.Id] {
				continue
			}
			seen[d.Id] = true
			if err := s.addDelivery(ctx, c, d); err != nil {
				return nil, err
			}
		}
	}
	return s, nil
}

func (s *State) addDelivery(ctx context.Context, c *client.Client, d *api.Delivery) error {
	// A page token is a delivery's id, but that is not promised, so the pages are walked.
	found, err := pages.All(ctx, c.GetMessage, &api.GetMessageRequest{MessageId: d.MessageId, Limit: 1000})
	if api.ReasonOf(err) == api.ReasonNotFound {
		// It has finished and been dropped since.
		return nil
	} else if err != nil {
		return err
	}
	for _, full := range found.Deliveries {
		if m := found.Message; full.Id == d.Id {
			full.Subject, full.Body, full.ContentType, full.CorrelationId = m.Subject, m.Body, m.ContentType, m.CorrelationId
			full.Job, full.Step, full.SenderInstance, full.LeaseId = m.Job, m.Step, m.SenderInstance, 0
			s.Deliveries = append(s.Deliveries, Item[api.Delivery]{full})
		}
	}
	return nil
}

// AddKeys adds a key or, if it ends in *, those under a prefix that the agent may read.
func (s *State) AddKeys(ctx context.Context, c *client.Client, choice string) error {
	var entries []*api.Entry
	if prefix, isPrefix := strings.CutSuffix(choice, "*"); isPrefix {
		listed, err := pages.All(ctx, c.ListKeys, &api.ListKeysRequest{Prefix: prefix, Values: true})
		if err != nil {
			return err
		}
		entries = listed.Entries
	} else if got, err := c.Get(ctx, &api.GetRequest{Key: choice}); api.ReasonOf(err) == api.ReasonNotFound {
		entries = []*api.Entry{{Key: choice}}
	} else if err != nil {
		return err
	} else {
		entries = []*api.Entry{got.Entry}
	}
	for _, entry := range entries {
		s.Entries = append(s.Entries, Item[api.Entry]{entry})
	}
	slices.SortStableFunc(s.Entries, func(a, b Item[api.Entry]) int { return strings.Compare(a.Is.Key, b.Is.Key) })
	s.Entries = slices.CompactFunc(s.Entries, func(a, b Item[api.Entry]) bool { return a.Is.Key == b.Is.Key })
	return nil
}

// Entry finds a key that exists.
func (s *State) Entry(key string) (*api.Entry, error) {
	for _, entry := range s.Entries {
		if entry.Is.Key == key && entry.Is.Revision != 0 {
			return entry.Is, nil
		}
	}
	return nil, refuse.With(api.ReasonNotFound, "the export has no value of key %s", refuse.Quote(key))
}
