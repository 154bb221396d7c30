// Package archive holds the part of the replicated state that need not be in memory, as ordered entries.
//
// Writes go to a layer in memory. A full layer is frozen and handed to a [Disk], which writes it in the background. A
// read looks at the layers, newest first, and then at the disk. So what a read returns never depends on when a layer was
// written, and replicas may write theirs at different times.
//
// The package knows nothing of what entries mean. It has no clock, randomness, goroutine or I/O of its own. Nothing in
// it is safe for concurrent use, except that a [View] or a frozen [Layer] may be read while its archive changes.
package archive

const (
	// layerBytes is the size at which a layer is frozen.
	layerBytes = 8 << 20
	// maxLayerBytes is the size at which writes wait for a disk that has fallen behind.
	maxLayerBytes = 4 * layerBytes
)

// Archive is the layers in memory together with what is on disk.
type Archive struct {
	reader
	disk   Disk
	hash   Hash
	totals Totals
	gaps   [Spaces]gaps
}

// New returns the archive that a disk holds. With a nil disk, it is empty and stays in memory.
func New(disk Disk, hash Hash) *Archive {
	a := &Archive{reader: reader{layers: []*Layer{{}}, base: noBase{}}, disk: disk, hash: hash}
	if disk != nil {
		a.base = disk.Base()
	}
	a.totals = a.base.Totals()
	return a
}

// Totals describes the entries as they are now.
func (a *Archive) Totals() *Totals {
	return &a.totals
}

// Set replaces an entry. old must be its present value. nil stands for no entry, so an empty value must not be nil.
// The caller must never change a value that it has set.
func (a *Archive) Set(space Space, key Key, old, value []byte) {
	if old != nil {
		a.totals.Remove(space, Entry{key, old}, a.hash)
	}
	if value != nil {
		a.totals.Add(space, Entry{key, value}, a.hash)
		a.gaps[space].fill(key)
	} else {
		a.active().Deleted[space] += int64(len(old))
	}
	a.active().set(space, Entry{key, value}, old == nil)
}

// AtOrAfter returns the first entry from a key on whose owner begins with prefix. The key's owner must begin with it too.
func (a *Archive) AtOrAfter(space Space, prefix string, from Key) (Entry, bool) {
	known, inGap := a.gaps[space].covering(from)
	if !inGap {
		known = gap{from, from}
	} else if known.to.Owner >= prefix+PastPrefix {
		return Entry{}, false
	}
	entry, found, skipped := a.firstFrom(space, prefix, known.to)
	// A search from the start is likely to be repeated.
	if skipped > 0 || from == (Key{Owner: prefix}) {
		end := entry.Key
		if !found {
			end = Key{Owner: prefix + PastPrefix}
		}
		if end != known.to {
			a.gaps[space].add(gap{known.from, end})
		}
	}
	return entry, found
}

func (a *Archive) active() *Layer {
	return a.layers[len(a.layers)-1]
}

// Spill hands the active layer to the disk if it is full, and forgets the layers that have been written.
// It waits only if the disk has fallen far behind.
func (a *Archive) Spill() {
	if a.disk == nil {
		return
	}
	a.collect(a.active().bytes >= maxLayerBytes)
	if a.active().bytes >= layerBytes && len(a.layers) == 1 {
		a.Freeze()
	}
}

// Freeze hands the active layer to the disk now. Whatever the disk is asked to do next sees every entry so far.
func (a *Archive) Freeze() {
	a.collect(false)
	frozen := a.active()
	frozen.Totals = a.totals
	a.layers = append(a.layers, &Layer{})
	a.disk.Write(frozen)
}

// collect replaces the oldest frozen layers with the disk's copy of them.
func (a *Archive) collect(wait bool) {
	for len(a.layers) > 1 {
		base := a.disk.Written(wait)
		if base == nil {
			return
		}
		a.base.Close()
		a.layers[0] = nil
		a.base, a.layers = base, a.layers[1:]
	}
}

// View captures the entries as they are now, in constant time. The caller must close it.
func (a *Archive) View() *View {
	layers := append([]*Layer(nil), a.layers...)
	layers[len(layers)-1] = a.active().copy()
	return &View{reader{layers, a.base.Clone()}}
}

// View is an archive's entries at one moment.
type View struct {
	reader
}

// AtOrAfter is as for an [Archive].
func (v *View) AtOrAfter(space Space, prefix string, from Key) (Entry, bool) {
	entry, found, _ := v.firstFrom(space, prefix, from)
	return entry, found
}
