// Package driver runs a client's driver, and speaks the suite's side of the protocol in tests/conformance/README.md.
// It judges nothing.
package driver

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"sync"
	"time"
)

const (
	// exitMissingTool is the exit code of a driver that cannot run on this machine.
	exitMissingTool = 77
	// maxUnclaimedRuns is far more than any scenario starts. A client that starts more has failed its scenario already.
	maxUnclaimedRuns = 1000
	exitTimeout      = 5 * time.Second
)

// ErrMissingTool matches the error of a driver that lacks something which it needs.
var ErrMissingTool = errors.New("the driver lacks a tool")

// Fields are those of a request, apart from its id and op.
type Fields map[string]any

// Reply has the fields of every reply.
type Reply struct {
	Error *Error

	Message  uint64 `json:",string"`
	Revision uint64 `json:",string"`
	Value    json.RawMessage
	Text     string
	Data     []byte
	Ran      bool
	Result   string
	Results  []string
}

// Error is a client's own error. Reason is empty unless it is a refusal.
type Error struct {
	Reason, Message string
}

// Run is one call of a handler.
type Run struct {
	Name     string `json:"run"`
	Delivery uint64 `json:",string"`
	Body     string
	// Stopped is closed when the client tells the handler to stop.
	Stopped chan struct{} `json:"-"`
}

// Driver is a running process. It is safe for concurrent use.
type Driver struct {
	cmd *exec.Cmd
	// ended is closed when no more replies will come, and failure then says why.
	ended   chan struct{}
	failure error

	writing sync.Mutex
	stdin   io.WriteCloser

	mu      sync.Mutex
	lastID  int
	pending map[int]chan Reply
	started map[string]chan *Run
	// running holds the runs that have not been told to stop.
	running map[string]*Run
}

// Start runs a shell command in a folder.
func Start(command, dir string, stderr *os.File) (*Driver, error) {
	d := &Driver{
		cmd: exec.Command("sh", "-c", command), ended: make(chan struct{}),
		pending: map[int]chan Reply{}, started: map[string]chan *Run{}, running: map[string]*Run{},
	}
	d.cmd.Dir, d.cmd.Stderr = dir, stderr
	stdout, err := d.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	d.stdin, err = d.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := d.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(d.ended)
		d.failure = d.read(stdout)
	}()
	return d, nil
}

// Ended is closed if the driver exits or breaks the protocol.
func (d *Driver) Ended() <-chan struct{} {
	return d.ended
}

// Failure says why the driver has ended.
func (d *Driver) Failure() error {
	<-d.ended
	return d.failure
}

// Close ends the driver's input, and kills it if it does not exit.
func (d *Driver) Close() {
	_ = d.stdin.Close()
	select {
	case <-d.ended:
	case <-time.After(exitTimeout):
		_ = d.cmd.Process.Kill()
	}
}

// Send writes a request, and returns the channel on which its reply will come.
func (d *Driver) Send(op string, fields Fields) <-chan Reply {
	reply := make(chan Reply, 1)
	d.mu.Lock()
	d.lastID++
	request := Fields{"id": d.lastID, "op": op}
	d.pending[d.lastID] = reply
	d.mu.Unlock()
	maps.Copy(request, fields)

	line, err := json.Marshal(request)
	if err != nil {
		panic(err)
	}
	// A driver that has stopped reading must not block the scenario, which has a time limit.
	go func() {
		d.writing.Lock()
		defer d.writing.Unlock()
		// It fails only if the driver has ended, which Ended shows.
		_, _ = d.stdin.Write(append(line, '\n'))
	}()
	return reply
}

// Started returns the channel on which a client's runs come as they start.
func (d *Driver) Started(client string) chan *Run {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.started[client] == nil {
		d.started[client] = make(chan *Run, maxUnclaimedRuns)
	}
	return d.started[client]
}

// line is a reply or an event.
type line struct {
	ID            int
	Event, Client string
	Reply
	Run
}

func (d *Driver) read(stdout io.Reader) error {
	lines := json.NewDecoder(stdout)
	var err error
	for err == nil {
		var next line
		err = lines.Decode(&next)
		if err == nil {
			err = d.dispatch(&next)
		}
	}
	if !errors.Is(err, io.EOF) {
		_ = d.cmd.Process.Kill()
		return fmt.Errorf("the driver's output breaks the protocol: %w", err)
	}
	// Wait's error is the exit status, which ProcessState keeps.
	_ = d.cmd.Wait()
	if d.cmd.ProcessState.ExitCode() == exitMissingTool {
		return ErrMissingTool
	}
	return fmt.Errorf("the driver ended with %v", d.cmd.ProcessState)
}

func (d *Driver) dispatch(next *line) error {
	started := d.Started(next.Client)
	d.mu.Lock()
	defer d.mu.Unlock()
	switch next.Event {
	case "started":
		next.Stopped = make(chan struct{})
		d.running[next.Name] = &next.Run
		select {
		case started <- &next.Run:
		default:
		}
	case "stopped":
		if run := d.running[next.Name]; run != nil {
			close(run.Stopped)
			delete(d.running, next.Name)
		}
	case "":
		reply := d.pending[next.ID]
		if reply == nil {
			return fmt.Errorf("no request with the id %d awaits a reply", next.ID)
		}
		reply <- next.Reply
		delete(d.pending, next.ID)
	default:
		return fmt.Errorf("there is no event %q", next.Event)
	}
	return nil
}
