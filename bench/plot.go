package main

import (
	"fmt"
	"html"
	"strings"
)

// The plot's geometry, in pixels.
const (
	plotWidth  = 760
	barsLeft   = 210
	barsWidth  = 450
	lineHeight = 22
)

// canvas draws from the top down.
type canvas struct {
	shapes []string
	y      int
}

func (c *canvas) addf(format string, args ...any) {
	c.shapes = append(c.shapes, fmt.Sprintf(format, args...))
}

func (c *canvas) text(x float64, style, text string) {
	c.addf(`<text x="%.1f" y="%d" %s>%s</text>`, x, c.y, style, html.EscapeString(text))
}

// svg draws each scenario's main metric: a bar for the median, and a line from the least round to the most.
func (r *results) svg() string {
	c := canvas{y: lineHeight}
	c.text(12, `fill="#555"`, fmt.Sprintf("Medians and ranges of alternating rounds, on %d cores of %s", r.Setup.Cores, r.Setup.Processor))
	for _, s := range r.Scenarios {
		c.panel(s)
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="#fff"/>
%s
</svg>
`, plotWidth, c.y+lineHeight, strings.Join(c.shapes, "\n"))
}

func (c *canvas) panel(s scenarioResult) {
	c.y += lineHeight * 3 / 2
	c.text(12, `font-weight="bold"`, s.Title)
	c.y += lineHeight - 4
	better := "less"
	if s.plot == rate || s.plot == throughput {
		better = "more"
	}
	c.text(12, `fill="#555"`, fmt.Sprintf("%s, %s; %s is better", s.plot.label, s.plot.unit, better))
	longest := 1e-9
	for _, r := range s.Rows {
		longest = max(longest, r.Figures[s.plot.key].Max)
	}
	for _, r := range s.Rows {
		if f, measured := r.Figures[s.plot.key]; measured {
			c.bar(r.Name, f, barsWidth/longest)
		}
	}
}

func (c *canvas) bar(name string, f figure, scale float64) {
	c.y += lineHeight
	x := func(v float64) float64 { return barsLeft + max(v, 0)*scale }
	fill := "#b4bcc4"
	if strings.HasPrefix(name, mongoroute.name) {
		fill = "#2e9e6b"
	}
	c.text(barsLeft-8, `text-anchor="end"`, name)
	c.addf(`<rect x="%d" y="%d" width="%.1f" height="16" fill="%s"/>`, barsLeft, c.y-12, x(f.Median)-barsLeft, fill)
	c.addf(`<path d="M%.1f %dv8m0 -4H%.1fm0 -4v8" stroke="#222" fill="none"/>`, x(f.Min), c.y-8, x(f.Max))
	c.text(x(f.Max)+8, "", number(f.Median))
}
