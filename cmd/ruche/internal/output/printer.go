// Package output writes text for people and JSON for programs. Much of it was written by other agents, so control
// characters are escaped everywhere but in [Printer.Control]. It knows nothing of commands or clusters.
package output

import (
	"cmp"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"text/tabwriter"
)

// Printer writes to one stream, and keeps the first error for [Printer.Err].
type Printer struct {
	w, filtered io.Writer
	err         error
}

// To returns a Printer for a stream.
func To(w io.Writer) *Printer {
	return &Printer{w: w, filtered: Filter(w)}
}

// Err returns the first failure to write.
func (p *Printer) Err() error {
	return p.err
}

// Raw writes text through a [Filter]: exactly, unless the stream is a terminal.
func (p *Printer) Raw(text string) {
	p.write(p.filtered, text)
}

// Control writes a terminal control sequence. It must not contain text from a user or an agent.
func (p *Printer) Control(sequence string) {
	p.write(p.w, sequence)
}

func (p *Printer) write(to io.Writer, text string) {
	if p.err == nil {
		_, p.err = io.WriteString(to, text)
	}
}

// Line writes exactly one line, whatever the arguments hold.
func (p *Printer) Line(format string, args ...any) {
	p.Raw(Escape(fmt.Sprintf(format, args...), "") + "\n")
}

// BlankLine writes an empty line.
func (p *Printer) BlankLine() {
	p.Raw("\n")
}

// Text writes a body or a value. It is indented, so that none of its lines can pass for one of ours.
func (p *Printer) Text(text string) {
	for line := range strings.Lines(text) {
		line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
		p.Raw("    " + Escape(line, "\t") + "\n")
	}
}

// Table is rows of cells, each printed as by fmt.Sprint.
type Table [][]any

// Add appends a row.
func (t *Table) Add(cells ...any) {
	*t = append(*t, cells)
}

// NonZero returns the rows whose last cell is neither empty nor zero.
func (t Table) NonZero() Table {
	return slices.DeleteFunc(t, func(row []any) bool { return reflect.ValueOf(row[len(row)-1]).IsZero() })
}

// Table writes rows in aligned columns, with a dash for an empty cell.
func (p *Printer) Table(rows Table) {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(Escape(fmt.Sprint(cell), ""), "-")
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	w.Flush()
	p.Raw(aligned.String())
}

// List writes a table whose first row is its heading, or else a sentence that says that it is empty.
func (p *Printer) List(rows Table, ifEmpty string) {
	if len(rows) == 1 {
		p.Line("%s", ifEmpty)
		return
	}
	p.Table(rows)
}
