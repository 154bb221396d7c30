package client_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

func TestASearchGoesOnPastEmptyPages(t *testing.T) {
	page := func(token string, ids ...uint64) *api.PipelineReply {
		reply := &api.SearchMessagesResponse{Header: header(5), NextPageToken: token}
		for _, id := range ids {
			reply.Messages = append(reply.Messages, &api.Message{Id: id})
		}
		return answer(reply)
	}
	node := startFake(t, page("a"), page("b", 9, 7), page("c"), page("", 3))
	node.change(func() { node.description.Features = append(node.description.Features, api.FeatureHistory) })
	var ids []uint64
	for message, err := range node.connect(t, client.Config{}).Messages(t.Context(), nil) {
		check(t, err)
		ids = append(ids, message.Id)
	}
	if !slices.Equal(ids, []uint64{9, 7, 3}) {
		t.Errorf("got %v", ids)
	}
}

func TestSearchesYieldEveryPageNewestFirst(t *testing.T) {
	name, token := newAgent(shared)
	c, want := shared.Connect(token), []string{}
	for i := range 7 {
		text := fmt.Sprint(name, "/", i)
		_, err := c.Send(t.Context(), &api.SendRequest{To: []string{name}, Body: text})
		check(t, err)
		_, err = c.Put(t.Context(), create(text))
		check(t, err)
		want = slices.Insert(want, 0, text)
	}
	var bodies, keys []string
	req := &api.SearchMessagesRequest{Agent: name, Limit: 2}
	for message, err := range c.Messages(t.Context(), req) {
		check(t, err)
		bodies = append(bodies, message.Body)
	}
	for write, err := range c.Writes(t.Context(), &api.SearchWritesRequest{Agent: name, Limit: 2}) {
		check(t, err)
		keys = append(keys, write.Key)
	}
	if !slices.Equal(bodies, want) || !slices.Equal(keys, want) || req.PageToken != "" {
		t.Errorf("got %v and %v, want %v; the request is now %v", bodies, keys, want, req)
	}
}
