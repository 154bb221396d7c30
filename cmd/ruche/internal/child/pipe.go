package child

import (
	"context"
	"io"
	"os"
	"sync"
	"syscall"
	"time"
)

// pipeBytes is the most that a pipe holds.
const pipeBytes = 1 << 20

// Pipe is [Run] with text for input and writers for output. The writers get all
// that the group wrote, and must not fail.
func Pipe(ctx context.Context, program Program, control Control, input string, stdout, stderr io.Writer) (Exit, error) {
	pipes, err := openPipes(3)
	if err != nil {
		return Exit{}, err
	}
	defer pipes.close()
	in, out, errs := pipes[0], pipes[1], pipes[2]
	go func() {
		// The program need not read it.
		_, _ = io.WriteString(in.w, input)
		in.w.Close()
	}()
	var copies sync.WaitGroup
	defer copies.Wait()
	outCopier, errCopier := &copier{to: stdout, from: out.r}, &copier{to: stderr, from: errs.r}
	copies.Go(outCopier.run)
	copies.Go(errCopier.run)
	ended := make(chan struct{})
	defer close(ended)
	copies.Go(func() {
		for {
			select {
			case then := <-control.AfterStderr:
				errCopier.catchUp()
				then()
			case <-ended:
				return
			}
		}
	})
	end, err := Run(ctx, program, control, in.r, out.w, errs.w)
	// A process that left the group may hold the pipes for ever, so their end is not awaited.
	_ = out.r.SetReadDeadline(time.Now())
	_ = errs.r.SetReadDeadline(time.Now())
	return end, err
}

// copier copies from a pipe to a writer.
type copier struct {
	from *os.File

	// mu is held from each read until its bytes have been written.
	mu     sync.Mutex
	to     io.Writer
	buffer [32 << 10]byte
}

// run copies until the pipe's deadline, and then what the pipe still holds.
func (c *copier) run() {
	raw, err := c.from.SyscallConn()
	for err == nil {
		// Read waits until the pipe has more, unless the function returns true.
		err = raw.Read(c.copyHeld)
	}
	c.catchUp()
}

// catchUp returns once all that has been written to the pipe has reached the writer.
func (c *copier) catchUp() {
	if raw, err := c.from.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { c.copyHeld(fd) })
	}
}

// copyHeld copies what the pipe holds, without waiting for more. It reports whether it stopped before the pipe was empty.
func (c *copier) copyHeld(fd uintptr) (more bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for left := pipeBytes; left > 0; {
		n, _ := syscall.Read(int(fd), c.buffer[:])
		if n <= 0 {
			return false
		}
		_, _ = c.to.Write(c.buffer[:n])
		left -= n
	}
	return true
}

type pipe struct{ r, w *os.File }

type pipes []pipe

func openPipes(count int) (opened pipes, _ error) {
	for range count {
		r, w, err := os.Pipe()
		if err != nil {
			opened.close()
			return nil, err
		}
		opened = append(opened, pipe{r, w})
	}
	return opened, nil
}

func (all pipes) close() {
	for _, p := range all {
		p.r.Close()
		p.w.Close()
	}
}
