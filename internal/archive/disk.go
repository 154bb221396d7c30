package archive

// Disk stores layers, one after another, in the background. If it cannot read or write, its methods and those of its
// bases panic with a [Failure].
type Disk interface {
	// Base returns what the disk held when it was opened. It is called once.
	Base() Base
	// Write queues a frozen layer.
	Write(*Layer)
	// Written returns a base that includes the oldest layer for which it has yet to return one. If that layer is still
	// being written, it waits or else returns nil.
	Written(wait bool) Base
}

// Base is what a disk held at one moment. It never changes. Its methods are those of an [Archive].
type Base interface {
	Get(Space, Key) []byte
	AtOrAfter(space Space, prefix string, from Key) (Entry, bool)
	AtOrBefore(Space, Key) (Entry, bool)
	Totals() Totals
	// Clone returns a base with the same entries, for use on another goroutine.
	Clone() Base
	Close()
}

// Failure is the panic that unwinds the stack when the disk fails. It is a panic so that no rule has to handle it:
// nothing can be decided without the archive, so the node must stop.
type Failure struct {
	Err error
}

// Recover must be deferred. It turns a Failure into an error, and lets any other panic go on.
func Recover(err *error) {
	cause := recover()
	if failure, ok := cause.(Failure); ok {
		*err = failure.Err
	} else if cause != nil {
		panic(cause)
	}
}

// noBase is the base of an archive that has no disk.
type noBase struct{}

func (noBase) Get(Space, Key) []byte                      { return nil }
func (noBase) AtOrAfter(Space, string, Key) (Entry, bool) { return Entry{}, false }
func (noBase) AtOrBefore(Space, Key) (Entry, bool)        { return Entry{}, false }
func (noBase) Totals() Totals                             { return Totals{} }
func (noBase) Clone() Base                                { return noBase{} }
func (noBase) Close()                                     {}
