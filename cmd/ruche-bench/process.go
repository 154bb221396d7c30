package main

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	clusterSize = 3
	// settleTimeout bounds the wait for anything that a healthy cluster does by itself.
	settleTimeout = 2 * time.Minute
)

// server is one node's process, which can be killed and started again.
type server struct {
	name, dir string
	args, env []string
	cmd       *exec.Cmd
}

// environment leaves out the settings that would make a server differ from its defaults.
func environment(more ...string) []string {
	return append(slices.DeleteFunc(os.Environ(), func(setting string) bool {
		return strings.HasPrefix(setting, "RUCHE_") || strings.HasPrefix(setting, "ETCD_")
	}), more...)
}

func (s *server) start() error {
	log, err := os.OpenFile(s.dir+".log", os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(s.args[0], s.args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = environment(s.env...), log, log, dependent()
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd = cmd
	return nil
}

// kill is kill -9, and returns once the process has gone.
func (s *server) kill() {
	if s.cmd != nil {
		// Their errors say only that the process has ended.
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait()
		s.cmd = nil
	}
}

// residentBytes counts mapped files too, as top does.
func (s *server) residentBytes() (float64, error) {
	pid := strconv.Itoa(s.cmd.Process.Pid)
	if pages, err := os.ReadFile("/proc/" + pid + "/statm"); err == nil {
		var size, resident int
		_, err = fmt.Sscan(string(pages), &size, &resident)
		return float64(resident * os.Getpagesize()), err
	}
	out, err := exec.Command("ps", "-o", "rss=", "-p", pid).Output()
	if err != nil {
		return 0, fmt.Errorf("read the memory of %s: %w", s.name, err)
	}
	kib, err := strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
	return kib * 1024, err
}

func (s *server) diskBytes() (bytes float64) {
	// A file that is deleted during the walk is skipped.
	_ = filepath.WalkDir(s.dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				bytes += float64(info.Size())
			}
		}
		return nil
	})
	return bytes
}

// servers are the nodes of one cluster.
type servers []*server

func (all servers) start() error {
	for _, s := range all {
		if err := s.start(); err != nil {
			return err
		}
	}
	return nil
}

func (all servers) stop() {
	for _, s := range all {
		s.kill()
		// Anything left is removed with the run's folder.
		_ = os.RemoveAll(s.dir)
	}
}

func (all servers) named(name string) (*server, error) {
	if i := slices.IndexFunc(all, func(s *server) bool { return s.name == name }); i >= 0 {
		return all[i], nil
	}
	return nil, fmt.Errorf("no node is named %q", name)
}

// residentBytes returns the largest of the nodes' resident sizes.
func (all servers) residentBytes() (most float64, err error) {
	for _, s := range all {
		bytes, err := s.residentBytes()
		if err != nil {
			return 0, err
		}
		most = max(most, bytes)
	}
	return most, nil
}

// explain adds the end of each node's log to a failure, because the logs are removed with the run's folder.
func (all servers) explain(err error) error {
	if err == nil {
		return nil
	}
	for _, s := range all {
		log, _ := os.ReadFile(s.dir + ".log")
		lines := strings.Split(strings.TrimSpace(string(log)), "\n")
		err = fmt.Errorf("%w\n%s last logged: %.300s", err, s.name, lines[len(lines)-1])
	}
	return err
}

// lastPort stays below the ports that the system gives to outgoing connections, so a restarted node can bind its port again.
var lastPort = 10_000 + rand.N(15_000)

func freeAddress() string {
	for tries := 0; ; tries++ {
		lastPort++
		address := fmt.Sprint("127.0.0.1:", lastPort)
		// If no port will do, the server says why.
		if listener, err := net.Listen("tcp", address); err == nil && listener.Close() == nil || tries == 100 {
			return address
		}
	}
}

// eventually repeats an attempt until it succeeds.
func eventually(ctx context.Context, what string, attempt func(context.Context) error) error {
	for start := time.Now(); ; sleep.For(ctx, 20*time.Millisecond) {
		bounded, cancel := context.WithTimeout(ctx, time.Second)
		err := attempt(bounded)
		cancel()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil || time.Since(start) > settleTimeout {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
	}
}
