// Command go is the conformance suite's driver of the Go client. tests/conformance/README.md has its protocol.
package main

import (
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"github.com/ruchehq/ruche/api"
)

// request has the fields of every request.
type request struct {
	ID              int
	Op, Client, Run string

	Endpoints                    []string
	Token                        string
	Timeout, TTL, Grace, Seconds seconds
	Concurrency                  int

	To, Queue, Body, IdempotencyKey string
	Bodies                          []string
	Question, About                 string
	Key, Name, Text, How, Result    string
	Value                           json.RawMessage
	Data                            []byte
	Error                           string
	Catch                           bool
	Tokens                          uint64
	Parent, Delivery, Message       uint64 `json:",string"`

	File *struct {
		Name string
		Data []byte
	}
	FollowUp *struct{ To, Body string }
}

type seconds float64

func (s seconds) duration() time.Duration {
	return time.Duration(float64(s) * float64(time.Second))
}

// fields are those of a reply or an event.
type fields map[string]any

type driver struct {
	// clients maps each client's name to its *connection, and runs maps each run's name to its chan *request.
	clients, runs sync.Map

	mu     sync.Mutex
	output *json.Encoder
}

func main() {
	d := &driver{output: json.NewEncoder(os.Stdout)}
	input := json.NewDecoder(os.Stdin)
	for {
		req := &request{}
		err := input.Decode(req)
		if errors.Is(err, io.EOF) {
			return
		}
		if err != nil {
			log.Fatal(err)
		}
		go d.serve(req)
	}
}

func (d *driver) serve(req *request) {
	if req.Run == "" {
		reply, err := d.callClient(req)
		d.reply(req, reply, err)
	} else if requests, ok := d.runs.Load(req.Run); ok {
		requests.(chan *request) <- req
	} else {
		d.reply(req, nil, errors.New("the run has ended"))
	}
}

func (d *driver) reply(req *request, reply fields, err error) {
	if err != nil {
		reply = fields{"error": fields{"reason": api.ReasonOf(err), "message": err.Error()}}
	} else if reply == nil {
		reply = fields{}
	}
	reply["id"] = req.ID
	d.write(reply)
}

func (d *driver) write(line fields) {
	d.mu.Lock()
	err := d.output.Encode(line)
	d.mu.Unlock()
	if err != nil {
		log.Fatal(err)
	}
}
