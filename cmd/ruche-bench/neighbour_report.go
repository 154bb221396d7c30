package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// The goals that every heavy case must meet.
const (
	maxRenewalMs = 500
	maxPeakMiB   = 1024
)

type neighbourReport struct {
	Setting  setting        `json:"setting"`
	CappedBy string         `json:"capped_by"`
	Rows     []neighbourRow `json:"rows"`
}

// neighbourRow covers a case's set-up too, except in its operation and cleanup times.
type neighbourRow struct {
	Case           string    `json:"case"`
	Title          string    `json:"title"`
	Size           int       `json:"size"`
	Renewals       int       `json:"renewals"`
	RenewalMs      float64   `json:"longest_renewal_ms"`
	RenewalInSetUp bool      `json:"longest_renewal_in_set_up"`
	Forwarded      bool      `json:"longest_renewal_through_follower"`
	Elections      uint64    `json:"elections"`
	PeakMiB        []float64 `json:"peak_resident_mib"`
	OperationMs    float64   `json:"operation_ms"`
	CleanupMs      float64   `json:"cleanup_ms"`
	Note           string    `json:"note,omitempty"`
	// Wrong is empty if every answer was right, no node died, and the neighbour kept its lease and claim.
	Wrong string `json:"wrong,omitempty"`
}

func (r neighbourRow) misses() (missed []string) {
	if r.RenewalMs > maxRenewalMs {
		missed = append(missed, fmt.Sprintf("a renewal waited %.0f ms", r.RenewalMs))
	}
	if r.Elections > 0 {
		missed = append(missed, "there was an election")
	}
	if peak := slices.Max(r.PeakMiB); peak > maxPeakMiB {
		missed = append(missed, fmt.Sprintf("a node reached %.0f MiB", peak))
	}
	if r.Wrong != "" {
		missed = append(missed, r.Wrong)
	}
	return missed
}

func (r *neighbourReport) failure() (err error) {
	for _, row := range r.Rows {
		if missed := row.misses(); len(missed) > 0 {
			err = errors.Join(err, fmt.Errorf("%s at %d: %s", row.Case, row.Size, strings.Join(missed, "; ")))
		}
	}
	return err
}

func (r *neighbourReport) print(w io.Writer) {
	fmt.Fprintf(w, "%v; each node capped at %d GiB by %s\n\n", r.Setting, nodeMemoryCap>>30, r.CappedBy)
	fmt.Fprintln(w, "| Case | Longest renewal | Elections | Peak MiB, coordinator first | Operation | Cleanup | Answer |")
	fmt.Fprintln(w, "|---|---|---|---|---|---|---|")
	for _, row := range r.Rows {
		fmt.Fprintln(w, row.markdown())
	}
}

// markdown puts in bold what misses a goal.
func (r neighbourRow) markdown() string {
	renewal := boldIf(r.RenewalMs > maxRenewalMs, formatMs(r.RenewalMs))
	if r.Forwarded {
		renewal += ", forwarded"
	}
	if r.RenewalInSetUp {
		renewal += ", in set-up"
	}
	var peaks []string
	for _, peak := range r.PeakMiB {
		peaks = append(peaks, boldIf(peak > maxPeakMiB, fmt.Sprintf("%.0f", peak)))
	}
	operation := formatMs(r.OperationMs)
	if r.Note != "" {
		operation += "; " + r.Note
	}
	answer := "Right"
	if r.Wrong != "" {
		answer = "**Wrong**"
	}
	return markdownRow(r.Title, renewal, boldIf(r.Elections > 0, fmt.Sprint(r.Elections)),
		strings.Join(peaks, ", "), operation, formatMs(r.CleanupMs), answer)
}

func markdownRow(cells ...string) string {
	return "| " + strings.Join(cells, " | ") + " |"
}

func boldIf(bold bool, text string) string {
	if bold {
		return "**" + text + "**"
	}
	return text
}

// formatMs gives a dash for what was not timed.
func formatMs(ms float64) string {
	switch {
	case ms == 0:
		return "-"
	case ms < 1000:
		return fmt.Sprintf("%.0f ms", ms)
	}
	return fmt.Sprintf("%.1f s", ms/1000)
}

func withCommas(count int) string {
	if count < 1000 {
		return strconv.Itoa(count)
	}
	return fmt.Sprintf("%s,%03d", withCommas(count/1000), count%1000)
}
