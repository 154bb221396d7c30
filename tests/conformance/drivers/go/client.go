package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

// connection is a client, and the means to drain its worker.
type connection struct {
	*client.Client
	working context.Context
	drain   context.CancelFunc
}

func (d *driver) callClient(req *request) (fields, error) {
	ctx := context.Background()
	if req.Op == "connect" {
		return nil, d.connect(ctx, req)
	}
	found, ok := d.clients.Load(req.Client)
	if !ok {
		return nil, fmt.Errorf("there is no client %q", req.Client)
	}
	c := found.(*connection)
	switch req.Op {
	case "close":
		c.Close()
		return nil, nil
	case "send":
		return c.send(ctx, req)
	case "put":
		return c.put(ctx, req)
	case "get":
		got, err := c.Get(ctx, &api.GetRequest{Key: req.Key})
		return fields{"value": got.GetEntry().GetValue()}, err
	case "follow":
		return c.follow(ctx, req)
	case "download":
		return c.download(ctx, req)
	case "work":
		return nil, c.Work(c.working, client.Worker{
			Queue: req.Queue, Concurrency: req.Concurrency, TTL: req.TTL.duration(), Grace: req.Grace.duration(),
			OnError: func(err error) { log.Printf("%s: %v", req.Client, err) },
		}, d.handler(req.Client))
	case "drain":
		c.drain()
		return nil, nil
	}
	return nil, fmt.Errorf("a client has no op %q", req.Op)
}

func (d *driver) connect(ctx context.Context, req *request) error {
	connected, err := client.Connect(ctx, client.Config{Endpoints: req.Endpoints, Token: req.Token, Timeout: req.Timeout.duration()})
	if err != nil {
		return err
	}
	c := &connection{Client: connected}
	c.working, c.drain = context.WithCancel(ctx)
	d.clients.Store(req.Client, c)
	return nil
}

func (c *connection) send(ctx context.Context, req *request) (fields, error) {
	send := &api.SendRequest{Meta: &api.Meta{IdempotencyKey: req.IdempotencyKey}, To: []string{req.To}, Body: req.Body}
	if req.File != nil {
		upload, err := c.Upload(ctx, req.File.Name, bytes.NewReader(req.File.Data))
		if err != nil {
			return nil, err
		}
		defer upload.Close(ctx)
		send.Attachments = []*api.Attachment{upload.Attachment}
	}
	sent, err := c.Send(ctx, send)
	return fields{"message": fmt.Sprint(sent.GetMessageId())}, err
}

func (c *connection) put(ctx context.Context, req *request) (fields, error) {
	put := &api.PutRequest{Key: req.Key, Parent: &req.Parent}
	if err := json.Unmarshal(req.Value, &put.Value); err != nil {
		return nil, err
	}
	written, err := c.Put(ctx, put)
	return fields{"revision": fmt.Sprint(written.GetEntry().GetRevision())}, err
}

func (c *connection) follow(ctx context.Context, req *request) (fields, error) {
	var text strings.Builder
	for chunk, err := range c.FollowOutput(ctx, &api.ReadOutputRequest{DeliveryId: req.Delivery}) {
		if err != nil {
			return nil, err
		}
		text.WriteString(chunk.Text)
	}
	return fields{"text": text.String()}, nil
}

func (c *connection) download(ctx context.Context, req *request) (fields, error) {
	got, err := c.GetMessage(ctx, &api.GetMessageRequest{MessageId: req.Message})
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(c.Download(ctx, got.Deliveries[0].ResultAttachments[0]))
	return fields{"data": data}, err
}
