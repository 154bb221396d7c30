package cluster

// Digest covers the whole state, the applied index included.
func (n *Node) Digest() string {
	view, _ := n.replica.view()
	digest, _ := view.Digest()
	return digest
}

// Log returns the first and last index that the node keeps.
func (n *Node) Log() (first, last uint64) {
	first, _ = n.storage.FirstIndex()
	return first, n.raft.LastIndex()
}

// Term is Raft's own.
func (n *Node) Term() uint64 {
	return n.raft.CurrentTerm()
}

// HoldingState runs f while nothing can be sealed or applied.
func (n *Node) HoldingState(f func()) {
	n.replica.mu.Lock()
	defer n.replica.mu.Unlock()
	f()
}

// Diverge changes this replica's state alone, as a fault in its memory would.
func (n *Node) Diverge() {
	n.HoldingState(func() { n.replica.machine.Root().Serial += 1000 })
}
