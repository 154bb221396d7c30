//go:build system

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// standIns are the commands of a real machine that the operations manual uses.
// $RUCHE_SITE holds a folder for each machine, with the id of its first process.
var standIns = map[string]string{
	"ssh": `machine=$RUCHE_SITE/$1; shift
exec nsenter --target "$(cat "$machine/pid")" --net --mount --pid env HOME="$machine" MACHINE="$machine" "$@"`,
	"sudo": `if [ "$1" = -u ]; then shift 2; export HOME=/var/lib/ruche; fi
exec "$@"`,
	"systemctl": `cd "$MACHINE"
if [ "$1" != start ] && [ -e service.pid ]; then
	kill "$(cat service.pid)" 2>/dev/null
	while [ ! -s service.exit ]; do sleep 0.02; done
	rm service.pid
fi
if [ "$1" != stop ]; then
	rm -f service.exit
	setsid -f sh -c 'ruche serve --data-dir /var/lib/ruche --log-format json 2>&1 & echo $! >service.pid; wait $!; echo $? | tee -a exits >service.exit' \
		</dev/null >>log 2>&1
	until [ -s service.pid ]; do sleep 0.02; done
fi`,
}

// site is machines on one private network. Each has its own network, processes and /var/lib.
// The operator's holds the bridge, so nothing of the real machine is changed or can be reached.
type site struct {
	shell
	machines map[string]*process
}

const operatorsMachine = "ops"

func newSite(t *testing.T, names ...string) *site {
	if os.Geteuid() != 0 {
		t.Skip("making network namespaces needs root; the other tests of operations run on loopback")
	}
	for _, tool := range []string{"bash", "ip", "nsenter", "setsid", "unshare"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skip("making network namespaces needs", tool)
		}
	}
	if out, err := exec.Command("unshare", "--net", "--mount", "--pid", "--fork", "true").CombinedOutput(); err != nil {
		t.Skipf("this root may not make namespaces: %s", out)
	}
	s, tools := &site{newShell(t), map[string]*process{}}, t.TempDir()
	s.shell = s.with("RUCHE_SITE="+s.home, "PATH="+strings.Join([]string{tools, filepath.Dir(binary), os.Getenv("PATH")}, ":"))
	for name, script := range standIns {
		s.write(filepath.Join(tools, name), "#!/bin/sh\n"+script+"\n")
	}
	hosts := "127.0.0.1 localhost\n"
	for i, name := range names {
		hosts += fmt.Sprintf("10.77.0.%d %s\n", i+1, name)
	}
	s.write(filepath.Join(s.home, operatorsMachine+".hosts"), hosts)
	for i, name := range names {
		// As on Debian, a machine's own name is a loopback address there.
		own := strings.Replace(hosts, fmt.Sprintf("10.77.0.%d ", i+1), "127.0.1.1 ", 1)
		s.write(filepath.Join(s.home, name+".hosts"), own)
	}

	s.boot(operatorsMachine)
	s.on(operatorsMachine, "ip link add lan type bridge; ip address add 10.77.0.254/24 dev lan; ip link set lan up")
	for i, name := range names {
		// The ids of the machines' processes mean something only out here.
		s.script(fmt.Sprintf("nsenter --target %d --net ip link add %s master lan up type veth peer name eth0 netns %d",
			s.machines[operatorsMachine].cmd.Process.Pid, name, s.boot(name)))
		s.on(name, fmt.Sprintf("ip address add 10.77.0.%d/24 dev eth0; ip link set eth0 up", i+1))
	}
	return s
}

func (s *site) write(path, text string) {
	if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
		s.t.Fatal(err)
	}
}

// boot starts a machine's first process, and returns its id. When that ends, so does all else on the machine.
func (s *site) boot(name string) int {
	dir := filepath.Join(s.home, name)
	cmd := s.program("bash", "-ec", `mkdir -p "$0/lib/ruche"; mount --bind "$0/lib" /var/lib; mount --bind "$0.hosts" /etc/hosts
		ip link set lo up; echo up; while :; do sleep 60; done`, dir)
	cmd.SysProcAttr.Cloneflags, cmd.SysProcAttr.Unshareflags = syscall.CLONE_NEWNET|syscall.CLONE_NEWPID, syscall.CLONE_NEWNS
	p := s.launch(cmd)
	eventually(s.t, name+" is up", func() bool { return p.stdout() != "" })
	s.write(filepath.Join(dir, "pid"), fmt.Sprint(cmd.Process.Pid))
	s.machines[name] = p
	s.t.Cleanup(func() {
		if s.t.Failed() {
			s.t.Logf("the log of %s:\n%s", name, s.file(name, "log"))
		}
	})
	return cmd.Process.Pid
}

// file returns "" for one that a machine lacks.
func (s *site) file(machine, name string) string {
	data, _ := os.ReadFile(filepath.Join(s.home, machine, name))
	return string(data)
}

// script runs commands that must succeed, and returns their output.
func (s *site) script(text string, args ...string) string {
	s.t.Helper()
	p := s.launch(s.program("bash", append([]string{"-ec", text}, args...)...))
	if p.wait() != 0 {
		s.t.Fatalf("%s %q failed: %s%s", text, args, p.stdout(), p.stderr())
	}
	return p.stdout()
}

func (s *site) on(machine, text string) {
	s.t.Helper()
	s.script(`ssh "$0" bash -ec "$1"`, machine, text)
}

// atDesk prepares a program on the operator's machine. It keeps sight of the others' processes, which ssh needs.
func (s *site) atDesk(args ...string) *exec.Cmd {
	enter := []string{"--target", fmt.Sprint(s.machines[operatorsMachine].cmd.Process.Pid), "--net", "--mount", "--wd=" + s.home}
	return s.program("nsenter", append(enter, args...)...)
}

// desk runs commands there that must succeed.
func (s *site) desk(text string) string {
	s.t.Helper()
	return s.script(`exec "$0" "$@"`, s.atDesk("bash", "-ec", text).Args...)
}
