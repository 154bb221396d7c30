//go:build system

package e2e

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"
)

// imagePath finds ruche, and the machine's own programs, in a container.
const imagePath = "PATH=/image:/usr/sbin:/usr/bin:/sbin:/bin"

// engine stands in for a container engine. Its containers share a site's private network, and find each other by DNS.
// Each has its own address, host name, processes and read-only root. They have no cgroup and no seccomp filter.
type engine struct {
	*site
	// image is a folder that every container sees as /image. It has ruche, and these tests as e2e.
	image   string
	records atomic.Pointer[map[string]netip.Addr]
	started byte
}

// containerConfig is what a manifest says about a container, with its variables and volumes resolved.
type containerConfig struct {
	// hostname may have a domain.
	hostname     string
	command, env []string
	uid, gid     int
	mounts       []bindMount
}

type bindMount struct {
	source, target string
	readOnly       bool
}

type container struct {
	*process
	containerConfig
	address netip.Addr
}

func newEngine(s *site, tools ...string) *engine {
	for _, tool := range append(tools, "chroot", "hostname", "mount", "setpriv") {
		if _, err := exec.LookPath(tool); err != nil {
			s.t.Skip("needs", tool)
		}
	}
	// Otherwise the bridge takes the hardware address of one of its ports, and DNS goes silent when that changes.
	s.on(operatorsMachine, "ip link set lan address 02:00:00:00:00:01")
	e := &engine{site: s}
	e.image = e.folder(0, 0, 0o755)
	s.write(filepath.Join(e.image, "ruche"), "")
	s.write(filepath.Join(e.image, "e2e"), "")
	e.records.Store(&map[string]netip.Addr{})
	conn := must(inNetworkOf(e, func() (net.PacketConn, error) { return net.ListenPacket("udp", "10.77.0.254:53") }))(s.t)
	s.t.Cleanup(func() { conn.Close() })
	go e.serveDNS(conn)
	return e
}

// folder makes an empty one, for a volume.
func (e *engine) folder(uid, gid int, mode os.FileMode) string {
	return e.own(e.t.TempDir(), uid, gid, mode)
}

func (e *engine) own(path string, uid, gid int, mode os.FileMode) string {
	must(0, os.Chown(path, uid, gid))(e.t)
	must(0, os.Chmod(path, mode))(e.t)
	return path
}

func (e *engine) network() string {
	return fmt.Sprintf("/proc/%d/ns/net", e.machines[operatorsMachine].cmd.Process.Pid)
}

// inNetworkOf opens a socket on the engine's network.
func inNetworkOf[T any](e *engine, open func() (T, error)) (socket T, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return socket, err
	}
	defer own.Close()
	theirs, err := os.Open(e.network())
	if err != nil {
		return socket, err
	}
	defer theirs.Close()
	if err := unix.Setns(int(theirs.Fd()), unix.CLONE_NEWNET); err != nil {
		return socket, err
	}
	socket, err = open()
	// The thread must go back, and not end: processes that it started for other tests would be killed with it.
	if err := unix.Setns(int(own.Fd()), unix.CLONE_NEWNET); err != nil {
		panic(err)
	}
	return socket, err
}

// dial takes only IP addresses: a lookup would happen on another thread.
func (e *engine) dial(ctx context.Context, network, address string) (net.Conn, error) {
	return inNetworkOf(e, func() (net.Conn, error) { return new(net.Dialer).DialContext(ctx, network, address) })
}

func (e *engine) serveDNS(conn net.PacketConn) {
	for packet := make([]byte, 1500); ; {
		size, from, err := conn.ReadFrom(packet)
		if err != nil {
			return
		}
		var query dnsmessage.Message
		if query.Unpack(packet[:size]) != nil || len(query.Questions) != 1 {
			continue
		}
		question := query.Questions[0]
		reply := dnsmessage.Message{Header: dnsmessage.Header{ID: query.ID, Response: true, Authoritative: true}, Questions: query.Questions}
		address, known := (*e.records.Load())[strings.TrimSuffix(question.Name.String(), ".")]
		if !known {
			reply.RCode = dnsmessage.RCodeNameError
		} else if question.Type == dnsmessage.TypeA {
			header := dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}
			reply.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: address.As4()}}}
		}
		if packed, err := reply.Pack(); err == nil {
			_, _ = conn.WriteTo(packed, from)
		}
	}
}

// containerScript runs as the container's first process, in its new namespaces, and then becomes its command.
const containerScript = `
network=$1 root=$2 address=$3 name=$4 uid=$5 gid=$6
shift 6
ip link add eth0 type veth peer name "veth${address##*.}" netns "$network"
nsenter --net="$network" ip link set "veth${address##*.}" master lan up
ip -batch - <<<"address add $address/24 dev eth0
link set eth0 up
link set lo up"
hostname "${name%%.*}"

mount -t tmpfs -o mode=755 root "$root/tree"
cd "$root/tree"
umask 022
mkdir etc proc
mount -t proc proc proc
printf '127.0.0.1 localhost\n%s %s %s\n' "$address" "$name" "${name%%.*}" >etc/hosts
echo nameserver 10.77.0.254 >etc/resolv.conf
while [ "$1" != -- ]; do
	if [ -d "$1" ]; then mkdir -p ".$2"; elif [ ! -e ".$2" ]; then install -D /dev/null ".$2"; fi
	mount --bind -o "$3" "$1" ".$2"
	shift 3
done
mount -o remount,ro .
: >"$root/started"
exec chroot . setpriv --reuid "$uid" --regid "$gid" --clear-groups --no-new-privs --bounding-set -all --pdeathsig KILL "$@"`

// start gives each container a new address, as Kubernetes does.
func (e *engine) start(config containerConfig) *container {
	e.t.Helper()
	e.started++
	c, root := &container{containerConfig: config, address: netip.AddrFrom4([4]byte{10, 77, 0, e.started})}, e.t.TempDir()
	must(0, os.Mkdir(filepath.Join(root, "tree"), 0o755))(e.t)
	args := []string{"-ec", containerScript, "container", e.network(), root, c.address.String(), c.hostname, fmt.Sprint(c.uid), fmt.Sprint(c.gid)}
	mounts := []bindMount{{e.image, "/image", true}, {binary, "/image/ruche", true}, {must(os.Executable())(e.t), "/image/e2e", true}}
	for _, path := range []string{"/usr", "/bin", "/lib", "/lib64", "/dev/null"} {
		if _, err := os.Stat(path); err == nil {
			mounts = append(mounts, bindMount{path, path, path != "/dev/null"})
		}
	}
	for _, m := range append(mounts, c.mounts...) {
		args = append(args, m.source, m.target, map[bool]string{true: "ro", false: "rw"}[m.readOnly])
	}
	cmd := e.program("bash", append(append(args, "--"), c.command...)...)
	cmd.Env = c.environment()
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS
	cmd.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	c.process = e.launch(cmd)
	// Only a failure's log reads them from here on.
	cmd.Args = append([]string{"", "container", c.hostname}, c.command...)
	eventually(e.t, c.hostname+" has started", func() bool {
		ended := !c.running()
		_, err := os.Stat(filepath.Join(root, "started"))
		if err != nil && ended {
			e.t.Fatal("cannot make the container", c.hostname)
		}
		return err == nil
	})
	return c
}

// environment adds the image's variables.
func (c containerConfig) environment() []string {
	return append([]string{imagePath, "HOME=/tmp"}, c.env...)
}

// exec starts another process in a container.
func (e *engine) exec(c *container, command ...string) *process {
	enter := []string{"--target", fmt.Sprint(c.cmd.Process.Pid), "--net", "--mount", "--pid", "--uts", "--root", "--wd",
		"--setuid", fmt.Sprint(c.uid), "--setgid", fmt.Sprint(c.gid)}
	cmd := e.program("nsenter", append(enter, command...)...)
	cmd.Env = c.environment()
	return e.launch(cmd)
}

// succeeded returns the output of a process that must succeed.
func succeeded(p *process) string {
	p.t.Helper()
	if code := p.wait(); code != 0 {
		p.t.Fatalf("%q exited with %d:\n%s%s", p.cmd.Args, code, p.stdout(), p.stderr())
	}
	return p.stdout()
}
