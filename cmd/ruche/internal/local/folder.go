package local

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/node"
	"github.com/ruchehq/ruche/internal/refuse"
)

// What a folder holds, beside one folder for each node.
const (
	layoutFile = "up.json"
	lockFile   = "up.lock"
	logFile    = "up.log"
)

// The layout of a new cluster, unless the user gives another.
const (
	DefaultNodes = 3
	DefaultPort  = 7420
	maxNodes     = 9
)

// layout is a cluster's size and ports. It is saved before any node is created, so that an interrupted set-up can resume.
type layout struct {
	Nodes int `json:"nodes"`
	Port  int `json:"port"`
	// OperatorToken is empty until the first node exists. No node serves before then.
	OperatorToken string `json:"operatorToken"`
}

// DefaultDir returns the folder for a user who names none.
func DefaultDir() (string, error) {
	if data := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(data) {
		return filepath.Join(data, "ruche", "local"), nil
	}
	base, err := os.UserConfigDir()
	if runtime.GOOS != "darwin" && runtime.GOOS != "windows" {
		base, err = os.UserHomeDir()
		base = filepath.Join(base, ".local", "share")
	}
	if err != nil {
		return "", fmt.Errorf("there is no default folder (%w); give one with --data-dir", err)
	}
	return filepath.Join(base, "ruche", "local"), nil
}

// checkFolder refuses a folder that holds something else, since a set-up that starts over deletes in it.
func checkFolder(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	other := ""
	for _, entry := range entries {
		switch name := entry.Name(); {
		case name == layoutFile:
			return nil
		case !strings.HasPrefix(name, "up.") && !strings.HasPrefix(name, ".") && name != "lost+found":
			other = name
		}
	}
	if other == "" {
		return nil
	}
	if _, err := node.Identify(dir); err == nil {
		return refuse.Invalid("%s is one node's folder; run it with: ruche serve --data-dir %[1]s", dir)
	}
	return refuse.Invalid("%s holds %s, which ruche up did not make; give --data-dir a new or empty folder", dir, other)
}

// ErrInUse is the error for a folder whose cluster is running.
var ErrInUse = errors.New("another ruche up is running")

// lock takes the folder for this process, until its lock file is closed. It waits a moment, for one that is still stopping.
func lock(file *os.File) error {
	for start := time.Now(); time.Since(start) < time.Second; time.Sleep(pollInterval) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return os.NewSyscallError("lock "+file.Name(), err)
		}
	}
	return fmt.Errorf("%w in %s; use that cluster, stop it first, "+
		"or start a second one with another --data-dir and --port", ErrInUse, filepath.Dir(file.Name()))
}

// loadLayout returns the folder's layout, or a new one if it has no cluster yet.
func loadLayout(o Options) (layout, error) {
	var p layout
	if err := contexts.ReadJSON(filepath.Join(o.Dir, layoutFile), &p); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return p, err
	}
	if p.OperatorToken == "" {
		p.Nodes, p.Port = cmp.Or(o.Nodes, p.Nodes, DefaultNodes), cmp.Or(o.Port, p.Port, DefaultPort)
	}
	const advice = "; leave %s out to resume it, or give another --data-dir for a new cluster"
	switch lastPort := 1<<16 - 2*p.Nodes; {
	case o.Nodes != 0 && o.Nodes != p.Nodes:
		return p, refuse.Invalid("the cluster in %s was made with --nodes %d"+advice, o.Dir, p.Nodes, "--nodes")
	case o.Port != 0 && o.Port != p.Port:
		return p, refuse.Invalid("the cluster in %s was made with --port %d"+advice, o.Dir, p.Port, "--port")
	case p.Nodes < 1 || p.Nodes > maxNodes:
		return p, refuse.Invalid("--nodes is %d; choose from 1 to %d", p.Nodes, maxNodes)
	case p.Port < 1 || p.Port > lastPort:
		return p, refuse.Invalid("--port is %d, and each node takes two; choose from 1 to %d", p.Port, lastPort)
	}
	return p, nil
}

func (p layout) save(dir string) error {
	return contexts.WriteJSON(filepath.Join(dir, layoutFile), p)
}

func (p layout) address(offset int) string {
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(p.Port+offset))
}

// settings returns those of node i, counted from 0.
func (p layout) settings(dir string, i int) node.Settings {
	name := "n" + strconv.Itoa(i+1)
	return node.Settings{
		DataDir: filepath.Join(dir, name), Name: name,
		Addresses: node.Addresses{ClientAddr: p.address(2 * i), PeerAddr: p.address(2*i + 1)},
	}
}

// checkPorts finds a busy port while the user can still choose others.
func (p layout) checkPorts() error {
	advice := "stop what is using it, or choose other ports with --port"
	if p.OperatorToken != "" {
		advice = "stop what is using it, since this cluster's addresses are fixed"
	}
	for offset := range 2 * p.Nodes {
		listener, err := net.Listen("tcp", p.address(offset))
		if err != nil {
			return fmt.Errorf("the nodes need ports %d to %d: %w; %s", p.Port, p.Port+2*p.Nodes-1, err, advice)
		}
		listener.Close()
	}
	return nil
}

// KeepOperatorToken gives "ruche up" a new token, if the node's folder is one that it made. It needs the token to resume.
func KeepOperatorToken(nodeDir, token string) error {
	var p layout
	dir := filepath.Join(nodeDir, "..")
	if err := contexts.ReadJSON(filepath.Join(dir, layoutFile), &p); err != nil {
		return nil
	}
	p.OperatorToken = token
	return p.save(dir)
}
