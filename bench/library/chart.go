package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// drawChart draws one panel of bars for each table that has a charted column.
func drawChart(tables []table) string {
	const width, labelWidth, barWidth, row = 820, 310, 340, 22
	var b strings.Builder
	y := 8
	for _, t := range tables {
		if t.charted == 0 {
			continue
		}
		column, longest := t.charted-1, 0.0
		for _, figures := range t.medians {
			longest = max(longest, figures[column])
		}
		y += row
		fmt.Fprintf(&b, `<text x="12" y="%d" font-weight="bold">%s: %s</text>`+"\n", y, html.EscapeString(t.title), html.EscapeString(t.columns[column]))
		y += row / 3
		for _, c := range t.contenders {
			figures, color := t.medians[c], "#9aa5b1"
			if c.isTruce() {
				color = "#1f7a5c"
			}
			length, label := max(1, barWidth*figures[column]/longest), format(figures[column])
			if lost := slices.Index(t.columns, lostUpdates); lost >= 0 && figures[lost] > 0 {
				label += fmt.Sprintf(" (%s updates lost)", format(figures[lost]))
			}
			y += row
			fmt.Fprintf(&b, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labelWidth-8, y, html.EscapeString(string(c)))
			fmt.Fprintf(&b, `<rect x="%d" y="%d" width="%.1f" height="16" fill="%s"/>`, labelWidth, y-13, length, color)
			fmt.Fprintf(&b, `<text x="%.1f" y="%d">%s</text>`+"\n", labelWidth+length+6, y, label)
		}
		y += row / 2
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2933">`+
		"\n"+`<rect width="100%%" height="100%%" fill="white"/>`+"\n%s</svg>\n", width, y+8, b.String())
}
