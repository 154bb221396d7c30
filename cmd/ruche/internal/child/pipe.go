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
	copies.Go(func() { drain(stdout, out.r) })
	copies.Go(func() { drain(stderr, errs.r) })
	end, err := Run(ctx, program, control, in.r, out.w, errs.w)
	// A process that left the group may hold the pipes for ever, so their end is not awaited.
	_ = out.r.SetReadDeadline(time.Now())
	_ = errs.r.SetReadDeadline(time.Now())
	return end, err
}

// drain copies until the pipe's deadline, and then what the pipe still holds.
func drain(to io.Writer, from *os.File) {
	_, _ = io.Copy(to, from)
	raw, err := from.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		buffer := make([]byte, 32<<10)
		for left := pipeBytes; left > 0; {
			n, _ := syscall.Read(int(fd), buffer)
			if n <= 0 {
				return
			}
			_, _ = to.Write(buffer[:n])
			left -= n
		}
	})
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
