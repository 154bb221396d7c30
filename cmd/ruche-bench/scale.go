package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

const (
	fullRecords = 1_000_000
	fullAgents  = 10_000
	maxCallers  = 256
	// quickDivisor is how much smaller a quick run is.
	quickDivisor = 100
)

// metric is one quantity, measured at a size and at a tenth of it.
type metric struct {
	Case  string  `json:"case"`
	Size  int     `json:"size"`
	Name  string  `json:"name"`
	Tenth float64 `json:"tenth"`
	Full  float64 `json:"full"`
}

// readings are what one case gave at one size, in order.
type readings []reading

type reading struct {
	name  string
	value float64
}

func (r *readings) note(name string, value float64) {
	*r = append(*r, reading{name, value})
}

// scaleCase measures at a tenth of its size, and at all of it.
type scaleCase struct {
	name    string
	size    int
	measure scaleFunc
}

type scaleFunc func(b *bench, ctx context.Context, size int) (tenth, full readings, err error)

var scaleCases = []scaleCase{
	{"deliveries", fullRecords, interleaved(fillDeliveries)},
	{"keys", fullRecords, interleaved(fillKeys)},
	{"receipts", fullRecords, interleaved(fillReceipts)},
	{"agents", fullAgents, sequential((*bench).measureAgents)},
	{"fanout", fullAgents, sequential((*bench).measureFanOut)},
	{"expiry", fullAgents, sequential((*bench).measureExpiry)},
}

// sequential measures the two sizes one after the other, for a case where even an idle cluster would disturb the other.
func sequential(measure func(*bench, context.Context, *ruche, int) (readings, error)) scaleFunc {
	return func(b *bench, ctx context.Context, size int) (tenth, full readings, err error) {
		at := func(size int, into *readings) error {
			return b.withRuche(ctx, func(r *ruche) (err error) {
				*into, err = measure(b, ctx, r, size)
				return err
			})
		}
		err = at(size/10, &tenth)
		if err == nil {
			err = at(size, &full)
		}
		return tenth, full, err
	}
}

type scaleReport struct {
	Setting setting  `json:"setting"`
	Figures []metric `json:"figures"`
}

func (b *bench) scaleCommand() *cobra.Command {
	var only choice
	cmd := &cobra.Command{
		Use:   "scale",
		Short: "Measure Ruche with a million records or ten thousand agents, and with a tenth of that",
		Long: `Measures each case at its full size and at a tenth. It takes about twelve minutes,
6 GB of memory and 11,000 open files. --quick makes all sizes a hundredth.`,
		Args: cobra.NoArgs,
		RunE: b.runE(func(ctx context.Context) (report, error) { return b.scale(ctx, only) }),
	}
	cmd.Flags().StringSliceVar((*[]string)(&only), "only", nil, "`cases` to measure: deliveries, keys, receipts, agents, fanout, expiry")
	return cmd
}

func (b *bench) scale(ctx context.Context, only choice) (report, error) {
	var known []string
	for _, c := range scaleCases {
		known = append(known, c.name)
	}
	if err := only.check("only", known); err != nil {
		return nil, err
	}
	r := &scaleReport{Setting: b.setting(ctx)}
	for _, c := range scaleCases {
		if !only.has(c.name) {
			continue
		}
		c.size = b.quickCount(c.size)
		b.logf("%s: %d and %d", c.name, c.size/10, c.size)
		tenth, full, err := c.measure(b, ctx, c.size)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.name, err)
		}
		for i, read := range full {
			r.Figures = append(r.Figures, metric{c.name, c.size, read.name, tenth[i].value, read.value})
			b.logf("  %s: %.1f, %.1f", read.name, tenth[i].value, read.value)
		}
	}
	return r, nil
}

func (r *scaleReport) print(w io.Writer) {
	fmt.Fprintf(w, "%v\n\n", r.Setting)
	rows := []string{"CASE\tSIZE\tFIGURE\tAT A TENTH\tAT FULL SIZE\tRATIO"}
	for _, f := range r.Figures {
		ratio := "-"
		if f.Tenth > 0 {
			ratio = fmt.Sprintf("%.2f", f.Full/f.Tenth)
		}
		rows = append(rows, fmt.Sprintf("%s\t%d\t%s\t%.0f\t%.0f\t%s", f.Case, f.Size, f.Name, f.Tenth, f.Full, ratio))
	}
	table(w, rows...)
}
