package outbox

import (
	"cmp"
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
)

const entrySchema = "ruche.outbox.v1"

// Request is a Send, a Put, a Delete or a Finish.
type Request interface {
	proto.Message
	GetMeta() *api.Meta
}

// Owner is who queued an entry. Only the same caller replays it.
type Owner struct {
	// Token is a short hash of the token.
	Token string `json:"tokenHash"`
	// Cluster and Agent are set if the context knew the token. They still identify the caller after the token is rotated.
	Cluster string `json:"clusterId,omitempty"`
	Agent   string `json:"agent,omitempty"`
}

// Is reports whether two owners are the same caller. An equal token is enough, so entries still match
// after a restore changes the cluster's id.
func (o Owner) Is(other Owner) bool {
	return o.Token == other.Token || o.Agent != "" && o.Agent == other.Agent && o.Cluster == other.Cluster
}

func (o Owner) String() string {
	return cmp.Or(o.Agent, "an unsaved token")
}

// Entry is one queued command, in a file of its own.
type Entry struct {
	Schema    string          `json:"schema"`
	Number    uint64          `json:"number"`
	Owner     Owner           `json:"owner"`
	Operation string          `json:"operation"`
	Encoded   json.RawMessage `json:"request"`
	QueueTime time.Time       `json:"queueTime"`
	// Follows is the entry whose revision becomes this one's parent, if that one applies.
	Follows uint64 `json:"follows,omitempty"`
	// SendTime is saved before the first attempt whose outcome is not known.
	SendTime time.Time `json:"sendTime,omitzero"`

	Request Request `json:"-"`
}

func (e *Entry) encode() (err error) {
	e.Schema, e.Operation = entrySchema, strings.TrimSuffix(string(e.Request.ProtoReflect().Descriptor().Name()), "Request")
	e.Encoded, err = protojson.Marshal(e.Request)
	return err
}

func (e *Entry) decode() error {
	e.Request = map[string]Request{
		"Send": &api.SendRequest{}, "Put": &api.PutRequest{}, "Delete": &api.DeleteRequest{}, "Finish": &api.FinishRequest{},
	}[e.Operation]
	if e.Schema != entrySchema || e.Request == nil {
		return fmt.Errorf("it is no %s entry that this build knows", entrySchema)
	}
	if err := protojson.Unmarshal(e.Encoded, e.Request); err != nil {
		return err
	}
	if _, parent := keyAndParent(e.Request); e.key() == "" || parent != nil && *parent == nil {
		return errors.New("it has no idempotency key or no parent")
	}
	return nil
}

func (e *Entry) key() string {
	return e.Request.GetMeta().GetIdempotencyKey()
}

// takeGuardsOf copies the lease and fences of a write that lost. If it lost only because those had
// ended, the write that follows it must lose too.
func (e *Entry) takeGuardsOf(leader *Entry) {
	own, lost := e.Request.GetMeta(), leader.Request.GetMeta()
	own.LeaseId = cmp.Or(lost.LeaseId, own.LeaseId)
	own.Fences = slices.Compact(slices.Sorted(slices.Values(slices.Concat(own.Fences, lost.Fences))))
}

// keyAndParent returns the key and the parent of a Put or a Delete, and otherwise nil.
func keyAndParent(req Request) (key string, parent **uint64) {
	switch req := req.(type) {
	case *api.PutRequest:
		return req.Key, &req.Parent
	case *api.DeleteRequest:
		return req.Key, &req.Parent
	}
	return "", nil
}

// String says what the entry would do.
func (e *Entry) String() string {
	switch req := e.Request.(type) {
	case *api.SendRequest:
		return "send to " + strings.Join(req.To, ", ")
	case *api.FinishRequest:
		return fmt.Sprintf("finish delivery %d", req.DeliveryId)
	}
	key, parent := keyAndParent(e.Request)
	if e.Follows != 0 {
		return fmt.Sprintf("%s %s after entry %d", strings.ToLower(e.Operation), key, e.Follows)
	}
	return fmt.Sprintf("%s %s on parent %d", strings.ToLower(e.Operation), key, **parent)
}

// run returns the reply, and the parent that a write leaves for the next.
func (e *Entry) run(ctx context.Context, c *client.Client) (reply proto.Message, parent uint64, err error) {
	switch req := e.Request.(type) {
	case *api.SendRequest:
		reply, err = c.Send(ctx, req)
	case *api.FinishRequest:
		reply, err = c.Finish(ctx, req)
	case *api.DeleteRequest:
		reply, err = c.Delete(ctx, req)
	case *api.PutRequest:
		res, failure := c.Put(ctx, req)
		reply, parent, err = res, res.GetEntry().GetRevision(), failure
	}
	return reply, parent, err
}
