package main

import (
	"bytes"
	"fmt"
	"html"
)

const (
	chartWidth = 760
	chartLeft  = 320
	chartTop   = 46
	chartRow   = 30
	chartBars  = 380
)

var displayNames = map[string]string{systemEtcd: "etcd", systemNATS: "NATS"}

// draw charts the ratios of rates. Ratios of times are left out, because for them lower is better.
func (r *comparisonReport) draw() []byte {
	var rates []verdict
	most := 1.0
	for _, v := range r.Targets {
		if !v.AtMost {
			rates, most = append(rates, v), max(most, v.Ratio.Max)
		}
	}
	x := func(ratio float64) float64 { return chartLeft + ratio/most*chartBars }
	bottom := chartTop + len(rates)*chartRow
	var out bytes.Buffer
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="24" font-weight="bold">Ruche's rate as a multiple of the other's: median and range of %d rounds</text>
`, chartWidth, bottom+28, r.Rounds)
	for i, v := range rates {
		y := chartTop + i*chartRow
		fmt.Fprintf(&out, `<text x="%d" y="%d" text-anchor="end">%s, against %s</text>
<rect x="%d" y="%d" width="%.1f" height="18" fill="#e9a820"/>
<path d="M%.1f %dH%.1f" stroke="#222"/>
<text x="%.1f" y="%d">%.2f</text>
`, chartLeft-8, y+14, html.EscapeString(v.Title), displayNames[v.Peer], chartLeft, y, x(v.Ratio.Median)-chartLeft,
			x(v.Ratio.Min), y+9, x(v.Ratio.Max), x(max(v.Ratio.Max, 1))+6, y+14, v.Ratio.Median)
	}
	fmt.Fprintf(&out, `<path d="M%.1f %dV%d" stroke="#222" stroke-dasharray="3 3"/>
<text x="%.1f" y="%d" text-anchor="middle">level</text>
</svg>
`, x(1), chartTop-6, bottom, x(1), bottom+16)
	return out.Bytes()
}
