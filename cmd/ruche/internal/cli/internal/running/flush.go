package running

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// The cluster takes output only from a live attempt, and it is the worker that sends the program's standard error. So a verb
// that ends the attempt first asks the worker to send what it has. It writes a line to one named pipe, and the worker
// repeats that line on another once it is done. A socket would not do, since its path must be short.

// FlushVariable names the folder that has the two pipes.
const FlushVariable = "RUCHE_FLUSH_DIR"

const (
	requestPipe, replyPipe = "flush-requests", "flush-replies"
	// flushTimeout outlasts an election. After that, the outcome matters more than the output.
	flushTimeout = 10 * time.Second
)

// flushPipes are open for both reading and writing, so that opening one waits for nobody and reading one never meets its end.
type flushPipes struct {
	requests, replies *os.File
}

func openFlushPipes(folder string) (flushPipes, error) {
	requests, noRequests := os.OpenFile(filepath.Join(folder, requestPipe), os.O_RDWR, 0)
	replies, noReplies := os.OpenFile(filepath.Join(folder, replyPipe), os.O_RDWR, 0)
	pipes := flushPipes{requests, replies}
	if err := errors.Join(noRequests, noReplies); err != nil {
		pipes.close()
		return flushPipes{}, err
	}
	return pipes, nil
}

func (p flushPipes) close() {
	p.requests.Close()
	p.replies.Close()
}

// ServeFlushes makes the pipes in a folder, and serves them until ctx ends. For each request, the channel gives a function
// that calls flush and then replies.
func ServeFlushes(ctx context.Context, folder string, flush func()) (<-chan func(), error) {
	for _, name := range []string{requestPipe, replyPipe} {
		if err := syscall.Mkfifo(filepath.Join(folder, name), 0o600); err != nil {
			return nil, fmt.Errorf("make a named pipe in %s: %w", folder, err)
		}
	}
	pipes, err := openFlushPipes(folder)
	if err != nil {
		return nil, err
	}
	// On macOS, closing a named pipe does not end a read of it. A line does.
	context.AfterFunc(ctx, func() { fmt.Fprintln(pipes.requests) })
	serve := make(chan func())
	go func() {
		defer pipes.close()
		for lines := bufio.NewScanner(pipes.requests); lines.Scan() && ctx.Err() == nil; {
			request := lines.Text()
			select {
			case serve <- func() {
				flush()
				fmt.Fprintln(pipes.replies, request)
			}:
			case <-ctx.Done():
			}
		}
	}()
	return serve, nil
}

// FlushOutput waits until the cluster has the standard error that the program has written so far. Output never fails a task,
// so it gives up silently. It does nothing for another task than the program's own.
func (t Task) FlushOutput(ctx context.Context) {
	folder := os.Getenv(FlushVariable)
	if t != Own() || folder == "" {
		return
	}
	// The lock keeps the program's other verbs from reading this one's reply.
	_ = t.withFile(SuspendedVariable, func(*os.File, string) error {
		pipes, err := openFlushPipes(folder)
		if err != nil {
			return err
		}
		defer pipes.close()
		ctx, stop := context.WithTimeout(ctx, flushTimeout)
		defer stop()
		go func() {
			defer stop()
			request := rand.Text()
			fmt.Fprintln(pipes.requests, request)
			for lines := bufio.NewScanner(pipes.replies); lines.Scan(); {
				// Any other line answers a verb that gave up.
				if lines.Text() == request {
					return
				}
			}
		}()
		<-ctx.Done()
		return nil
	})
}
