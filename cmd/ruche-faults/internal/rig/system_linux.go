package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// CanLimitFiles reports whether [Node.LimitFiles] works on this system.
const CanLimitFiles = true

const isolatedVariable = "RUCHE_FAULTS_ISOLATED"

// dependent makes a child die with this process, and keeps the terminal's signals from it.
func dependent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}

// Isolate returns a command that runs this program again with mounts and a network of its own,
// so that none of what it makes outlives it or touches the machine's. In that run, it returns nil.
func Isolate() (*exec.Cmd, error) {
	if os.Getenv(isolatedVariable) != "" {
		return nil, script("ip link set lo up; mount -t tmpfs run /run")
	}
	if os.Geteuid() != 0 {
		return nil, errors.New("--disks and --namespaces need root")
	}
	self, err := os.Executable()
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), isolatedVariable+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM, Unshareflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET}
	return cmd, err
}

// LimitFiles makes the running process's writes fail past a size, or with 0 work again.
func (n *Node) LimitFiles(bytes uint64) {
	if p := n.running(); p.Running() {
		limit := &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}
		if bytes == 0 {
			limit.Cur = limit.Max
		}
		// It fails if the process has just ended.
		_ = unix.Prlimit(p.cmd.Process.Pid, unix.RLIMIT_FSIZE, limit, nil)
	}
}

// CutPower makes the node's file system drop all that has not been synced, and take no more.
func (n *Node) CutPower() error {
	// These are EXT4_IOC_SHUTDOWN, and its flag for not flushing the journal.
	const shutdown, noLogFlush = 0x8004587d, 2
	dir, err := os.Open(n.mountPoint())
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.IoctlSetPointerInt(int(dir.Fd()), shutdown, noLogFlush); err != nil {
		return fmt.Errorf("cut the power of %s: %w", n.Slot, err)
	}
	return nil
}
