package rig

import (
	"fmt"
	"os/exec"
	"strings"
)

// bridge is a kernel network: each node has a network namespace, and nftables makes the partitions. It lives in the
// runner's own namespace, which [Isolate] made.
type bridge struct {
	slots []string
}

// script runs shell commands, and stops at the first that fails.
func script(format string, args ...any) error {
	text := fmt.Sprintf(format, args...)
	if out, err := exec.Command("sh", "-ec", text).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", strings.Join(strings.Fields(text), " "), err, out)
	}
	return nil
}

func hostOf(n *Node) string {
	return fmt.Sprint("10.77.0.", n.Index+1)
}

func (b *bridge) assignAddresses(n *Node) error {
	if len(b.slots) == 0 {
		if err := script("ip link add lan up type bridge; ip address add 10.77.0.254/24 dev lan"); err != nil {
			return err
		}
	}
	b.slots = append(b.slots, n.Slot)
	// Unlike ip netns exec, this copies no mounts, which would keep a disk alive through a power cut.
	n.URL, n.launcher = "https://"+hostOf(n)+":7420", []string{"nsenter", "--net=/run/netns/" + n.Slot}
	n.addresses = []string{"--client-addr", hostOf(n) + ":7420", "--peer-addr", hostOf(n) + ":7421"}
	return script(`ip netns add %[1]s
		ip link add %[1]s master lan up type veth peer name eth0 netns %[1]s
		ip -n %[1]s address add %[2]s/24 dev eth0
		ip -n %[1]s link set eth0 up
		ip -n %[1]s link set lo up
		ip netns exec %[1]s nft 'add table ip faults; add chain ip faults in { type filter hook input priority 0; }'`, n.Slot, hostOf(n))
}

func (b *bridge) Cut(from, to *Node) error {
	return script("ip netns exec %s nft add rule ip faults in ip saddr %s drop", to.Slot, hostOf(from))
}

func (b *bridge) each(command string) error {
	return script("for slot in %s; do ip netns exec $slot nft %s; done", strings.Join(b.slots, " "), command)
}

// Degrade drops packets. TCP's retransmissions then add delay.
func (b *bridge) Degrade() error {
	return b.each("add rule ip faults in ip saddr != 10.77.0.254 numgen random mod 10 == 0 drop")
}

func (b *bridge) Heal() error {
	return b.each("flush chain ip faults in")
}

// close lets a next run in this process use the names again. The rest goes with the process.
func (b *bridge) close() {
	_ = script("for slot in %s; do ip link delete $slot; ip netns delete $slot; done; ip link delete lan", strings.Join(b.slots, " "))
}
