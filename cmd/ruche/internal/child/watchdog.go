package child

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/ruchehq/ruche/internal/boottime"
)

// Watchdog is the main function of a watchdog process. The program inherits its standard streams.
func Watchdog() error {
	for _, fd := range []int{commandsFD, reportsFD} {
		var stat syscall.Stat_t
		if syscall.Fstat(fd, &stat) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFIFO {
			return errors.New("only ruche work and ruche lock start a watchdog")
		}
		syscall.CloseOnExec(fd)
	}
	// The watchdog must survive a signal to every process. It catches them, since the program would inherit an ignored signal.
	catch(syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTSTP)
	terminated := catch(syscall.SIGTERM)
	// Linux ties the program's life to the thread that starts it.
	runtime.LockOSThread()

	// A wrapper that is gone needs no report.
	reports := gob.NewEncoder(os.NewFile(reportsFD, "reports"))
	end, err := supervise(gob.NewDecoder(os.NewFile(commandsFD, "commands")), func(id int) { _ = reports.Encode(report{Group: id}) })
	if err != nil {
		_ = reports.Encode(report{Failure: err.Error()})
	} else {
		end.Signalled = len(terminated) > 0
		_ = reports.Encode(report{Ended: true, End: end})
	}
	return nil
}

func supervise(commands *gob.Decoder, started func(group int)) (Exit, error) {
	var (
		program Program
		first   command
		dir     string
	)
	if err := errors.Join(commands.Decode(&program), commands.Decode(&first)); err != nil {
		return Exit{}, fmt.Errorf("the watchdog cannot read its commands: %w", err)
	}
	if program.Folder != "" {
		defer os.RemoveAll(program.Folder)
	}
	if len(program.Files) > 0 {
		// The folder is the watchdog's, so that a killed wrapper leaves nothing behind.
		var err error
		dir, err = os.MkdirTemp("", "ruche-child-")
		if err == nil {
			defer os.RemoveAll(dir)
			err = program.writeFiles(dir)
		}
		if err != nil {
			return Exit{}, fmt.Errorf("%w; set TMPDIR to a folder with room", err)
		}
	}
	if boottime.Until(first.Deadline) <= 0 {
		return Exit{Overdue: true}, nil
	}
	changed := catch(syscall.SIGCHLD)
	id, err := syscall.ForkExec(program.Path, program.Args, &syscall.ProcAttr{
		Env: program.Env, Files: []uintptr{0, 1, 2},
		// With no terminal, a program that asks for a password fails at once instead of hanging.
		Sys: becomeSubreaper(&syscall.SysProcAttr{Setpgid: program.Terminal, Setsid: !program.Terminal}),
	})
	if err != nil {
		return Exit{}, fmt.Errorf("cannot run %q: %w", program.Args[0], err)
	}
	started(id)
	g := &group{id: id, grace: program.Grace, deadline: first.Deadline, termAt: never, killAt: never}
	if program.Terminal {
		g.terminal = openTerminal(id, program.Nested)
		defer g.terminal.takeBack()
	}
	end := g.await(readCommands(commands), changed)
	end.Files = program.readReturned(dir)
	return end, nil
}

func (p *Program) readReturned(dir string) map[string]string {
	if len(p.Returned) == 0 {
		return nil
	}
	contents := map[string]string{}
	for _, name := range p.Returned {
		file, err := os.Open(filepath.Join(dir, name))
		if err != nil {
			continue
		}
		content, _ := io.ReadAll(io.LimitReader(file, MaxReturnedBytes))
		contents[name] = string(content)
		file.Close()
	}
	return contents
}

func (p *Program) writeFiles(dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	for name, content := range p.Files {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			return err
		}
		p.Env = append(p.Env, name+"="+path)
	}
	return nil
}

// readCommands delivers the wrapper's commands, and closes the channel when the wrapper has gone.
func readCommands(decoder *gob.Decoder) <-chan command {
	commands := make(chan command)
	go func() {
		defer close(commands)
		for {
			var next command
			if decoder.Decode(&next) != nil {
				return
			}
			commands <- next
		}
	}()
	return commands
}
