package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// memoryCap limits the memory of each node of one cluster.
type memoryCap struct {
	bytes int
	// parent is this process's own cgroup, and limitFile what sets the limit of one below it.
	// Both are empty if none can be made, and GOMEMLIMIT then stands in.
	parent, limitFile string
	made              []string
}

// newMemoryCap makes cgroups only below its own, so the nodes stay within any limit that this process is under.
func newMemoryCap(bytes int) *memoryCap {
	// Other systems have no such file, and no cgroups.
	membership, _ := os.ReadFile("/proc/self/cgroup")
	for _, version := range []struct{ line, mount, limitFile string }{
		{`(?m)^\d+:memory:(.*)$`, "/sys/fs/cgroup/memory", "memory.limit_in_bytes"},
		{`(?m)^0::(.*)$`, "/sys/fs/cgroup", "memory.max"},
	} {
		own := regexp.MustCompile(version.line).FindSubmatch(membership)
		if own == nil {
			continue
		}
		c := &memoryCap{bytes: bytes, parent: filepath.Join(version.mount, string(own[1])), limitFile: version.limitFile}
		_, err := c.makeCgroup()
		if errors.Join(err, c.release()) == nil {
			return c
		}
	}
	return &memoryCap{bytes: bytes}
}

func (c *memoryCap) method() string {
	if c.parent == "" {
		return "GOMEMLIMIT"
	}
	return "a cgroup"
}

func (c *memoryCap) makeCgroup() (string, error) {
	dir, err := os.MkdirTemp(c.parent, "ruche-bench-")
	if err != nil {
		return "", err
	}
	c.made = append(c.made, dir)
	// The kernel makes this file, if the folder is a cgroup that can limit memory.
	limit, err := os.OpenFile(filepath.Join(dir, c.limitFile), os.O_WRONLY, 0)
	if err != nil {
		return "", err
	}
	_, err = fmt.Fprint(limit, c.bytes)
	return dir, errors.Join(err, limit.Close())
}

// confine applies the cap to a server that has yet to start, so that it finds its limit at once.
func (c *memoryCap) confine(s *server) error {
	if c.parent == "" {
		s.env = append(s.env, fmt.Sprint("GOMEMLIMIT=", c.bytes))
		return nil
	}
	dir, err := c.makeCgroup()
	s.args = append([]string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, filepath.Join(dir, "cgroup.procs")}, s.args...)
	return err
}

// release removes the cgroups. Their processes must have ended.
func (c *memoryCap) release() (err error) {
	for _, dir := range c.made {
		err = errors.Join(err, os.Remove(dir))
	}
	c.made = nil
	return err
}

// procField returns a number from one of Linux's "name: value" files about the server.
func (s *server) procField(file, name string) (float64, error) {
	text, err := os.ReadFile(fmt.Sprint("/proc/", s.cmd.Process.Pid, "/", file))
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == name+":" {
			return strconv.ParseFloat(fields[1], 64)
		}
	}
	return 0, fmt.Errorf("the system gives no %s for %s", name, s.name)
}

// peakBytes is the most resident memory that the server has had. Where the system keeps no
// high-water mark, it is what the server has now. It is 0 once the server has died.
func (s *server) peakBytes() (float64, error) {
	kib, err := s.procField("status", "VmHWM")
	if err != nil {
		return s.residentBytes()
	}
	return kib * 1024, nil
}
