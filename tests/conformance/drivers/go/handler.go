package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

// handler returns one that carries out the suite's requests.
func (d *driver) handler(clientName string) client.Handler {
	return func(ctx context.Context, task *client.Task) (string, error) {
		run, requests := rand.Text(), make(chan *request)
		d.runs.Store(run, requests)
		defer d.runs.Delete(run)
		d.write(fields{"event": "started", "client": clientName, "run": run, "delivery": fmt.Sprint(task.Id), "body": task.Body})
		unhook := context.AfterFunc(ctx, func() { d.write(fields{"event": "stopped", "run": run}) })
		defer unhook()
		for {
			req := <-requests
			if req.Op == "end" {
				d.reply(req, nil, nil)
				return end(ctx, task, req)
			}
			reply, err := callTask(ctx, task, req)
			d.reply(req, reply, err)
			if err != nil && !req.Catch {
				return "", err
			}
		}
	}
}

func callTask(ctx context.Context, task *client.Task, req *request) (fields, error) {
	switch req.Op {
	case "step":
		return step(ctx, task, req)
	case "sleep":
		return nil, task.Sleep(ctx, req.Name, req.Seconds.duration())
	case "call":
		result, err := task.Call(ctx, client.ToQueue(req.Queue, req.Body))
		return fields{"result": result}, err
	case "gather":
		return gather(ctx, task, req)
	case "ask":
		result, err := task.Ask(ctx, client.Question{To: req.To, Text: req.Question, About: req.About})
		return fields{"result": result}, err
	case "write":
		_, err := io.WriteString(task.Output(), req.Text)
		return nil, err
	case "attach":
		return nil, task.Attach(ctx, req.Name, bytes.NewReader(req.Data))
	case "read":
		data, err := io.ReadAll(task.Download(ctx, task.Attachments[0]))
		return fields{"data": data}, err
	}
	return nil, fmt.Errorf("a run has no op %q", req.Op)
}

func step(ctx context.Context, task *client.Task, req *request) (fields, error) {
	ran := false
	value, err := client.Step(ctx, task, req.Name, func(ctx context.Context) (value any, err error) {
		ran = true
		if err := task.Use(ctx, "tokens", req.Tokens); err != nil {
			return nil, err
		}
		if req.Error != "" {
			return nil, errors.New(req.Error)
		}
		err = json.Unmarshal(req.Value, &value)
		return value, err
	})
	return fields{"ran": ran, "value": value}, err
}

func gather(ctx context.Context, task *client.Task, req *request) (fields, error) {
	var children []*api.SendRequest
	for _, body := range req.Bodies {
		children = append(children, client.ToQueue(req.Queue, body))
	}
	ended, err := task.Gather(ctx, children...)
	var results []string
	for _, child := range ended {
		results = append(results, child.Result)
	}
	return fields{"results": results}, err
}

func end(ctx context.Context, task *client.Task, req *request) (string, error) {
	if req.FollowUp != nil {
		task.OnComplete(&api.Step{Step: &api.Step_Send{Send: &api.SendRequest{To: []string{req.FollowUp.To}, Body: req.FollowUp.Body}}})
	}
	switch req.How {
	case "complete":
		return req.Result, nil
	case "fail":
		return "", client.Fail(errors.New(req.Result))
	case "error":
		return "", errors.New(req.Result)
	case "handBack":
		return "", client.ErrHandBack
	case "stopped":
		return "", ctx.Err()
	}
	return "", fmt.Errorf("a run cannot end as %q", req.How)
}
