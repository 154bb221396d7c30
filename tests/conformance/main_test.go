//go:build system && unix

// Package conformance holds the scenarios that every client must pass. README.md says how to run them against your own.
package conformance

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/tests/conformance/internal/driver"
	"github.com/ruchehq/ruche/tests/testbinary"
)

const (
	repositoryRoot = "../.."
	// startTimeout bounds a driver's start, which may include a build.
	startTimeout = 5 * time.Minute
	// shownLogBytes is how much of a log is shown after a failure.
	shownLogBytes = 16 << 10
)

var (
	driverFlag = flag.String("driver", "", "the shell `command` of a driver to test, in place of those in the drivers folder")
	patience   = flag.Duration("patience", time.Minute, "how long a scenario waits for what must happen")
)

var (
	binary string
	// subjects are the clients under test. The partners are those with which they share tasks.
	subjects, partners []*subject
	// shared is the cluster of the scenarios that leave the nodes alone. Each has a swarm of its own there.
	shared *cluster
)

func TestMain(m *testing.M) {
	// Scenarios mostly wait. A -parallel on the command line overrides this.
	check(flag.Set("test.parallel", "48"))
	flag.Parse()
	dir, err := os.MkdirTemp("", "ruche-conformance-")
	check(err)
	defer os.RemoveAll(dir)

	scripts, err := filepath.Glob("drivers/*.sh")
	check(err)
	for _, script := range scripts {
		name := strings.TrimSuffix(filepath.Base(script), ".sh")
		partners = append(partners, newSubject(name, "exec sh tests/conformance/"+script, dir))
	}
	subjects = partners
	if *driverFlag != "" {
		subjects = []*subject{newSubject("yours", *driverFlag, dir)}
		partners = []*subject{newSubject("go", "exec sh tests/conformance/drivers/go.sh", dir)}
	}

	testbinary.Use(func(path string) {
		binary = path
		shared, err = startCluster(dir)
		check(err)
		defer shared.stop()
		failed := m.Run() != 0
		for _, s := range append(subjects, partners...) {
			s.stop(failed)
		}
	})
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// subject is a client, with the one driver that serves all its scenarios.
type subject struct {
	name, command, logPath string

	starting sync.Once
	driver   *driver.Driver
	err      error
}

func newSubject(name, command, dir string) *subject {
	return &subject{name: name, command: command, logPath: filepath.Join(dir, name+".log")}
}

// running returns the driver, and starts it if no scenario has needed it yet.
func (s *subject) running(t *testing.T) *driver.Driver {
	t.Helper()
	s.starting.Do(func() { s.err = s.start() })
	if errors.Is(s.err, driver.ErrMissingTool) && os.Getenv("CI") != "true" {
		t.Skipf("%v: %s", s.err, tail(s.logPath))
	}
	if s.err != nil {
		t.Fatal(s.err)
	}
	return s.driver
}

func (s *subject) start() error {
	stderr, err := os.Create(s.logPath)
	if err != nil {
		return err
	}
	defer stderr.Close()
	s.driver, err = driver.Start(s.command, repositoryRoot, stderr)
	if err != nil {
		return err
	}
	// Any reply shows that the driver is ready.
	connect := driver.Fields{"client": "first", "endpoints": []string{shared.nodes[0].Url}, "token": secret.New(), "timeout": clientTimeout}
	select {
	case <-s.driver.Send("connect", connect):
		s.driver.Send("close", driver.Fields{"client": "first"})
		return nil
	case <-s.driver.Ended():
		return s.driver.Failure()
	case <-time.After(startTimeout):
		return errors.New("the driver did not answer its first request")
	}
}

// stop may be repeated.
func (s *subject) stop(showLog bool) {
	if s.driver == nil {
		return
	}
	s.driver.Close()
	s.driver = nil
	if text := tail(s.logPath); showLog && text != "" {
		fmt.Printf("The end of what the driver %s wrote to standard error:\n%s\n", s.name, text)
	}
}

func tail(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	return string(text[max(len(text)-shownLogBytes, 0):])
}

// forEachClient runs a scenario once for each client, on the shared cluster.
func forEachClient(t *testing.T, scenario func(*scene)) {
	t.Parallel()
	for _, subject := range subjects {
		t.Run(subject.name, func(t *testing.T) {
			t.Parallel()
			subject.running(t)
			scenario(newScene(t, subject, shared))
		})
	}
}

// forEachCase is forEachClient for a table of cases.
func forEachCase[Case any](t *testing.T, cases map[string]Case, scenario func(*scene, Case)) {
	t.Parallel()
	for _, subject := range subjects {
		t.Run(subject.name, func(t *testing.T) {
			t.Parallel()
			subject.running(t)
			for name, each := range cases {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					scenario(newScene(t, subject, shared), each)
				})
			}
		})
	}
}

// forEachClientAlone is forEachClient for a scenario that disturbs the nodes, and so needs a cluster of its own.
func forEachClientAlone(t *testing.T, scenario func(*scene)) {
	t.Parallel()
	for _, subject := range subjects {
		t.Run(subject.name, func(t *testing.T) {
			t.Parallel()
			subject.running(t)
			own := must(startCluster(t.TempDir()))(t)
			t.Cleanup(own.stop)
			scenario(newScene(t, subject, own))
		})
	}
}

// must ends the test on an error: must(os.Open(path))(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}
