package check

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/mongoroute/mongoroute/internal/escape"
	"github.com/mongoroute/mongoroute/internal/ops/topolog"
)

// WriteJSON writes the report for a program.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(escape.JSONWriter{To: w})
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}

// WriteText writes the report for a person, all but its Error.
func (r *Report) WriteText(w io.Writer) error {
	lines := []string{row(strings.TrimSpace("Topology: " + r.Topology + " " + r.SetName)), ""}
	if len(r.Members) > 0 {
		lines = append(lines, row("MEMBER", "ROLE", "RTT", "LAG", "TAGS OR ERROR"))
		for _, m := range r.Members {
			last := cmp.Or(m.Error, topolog.Tags(m.Tags), "-")
			lines = append(lines, row(m.Address, m.Role, number("%.2f ms", m.RTT, 1000), number("%.0f s", m.Lag, 1), last))
		}
		lines = append(lines, "")
	}
	lines = append(lines, row("Read preference: "+r.ReadPreference))
	for i, step := range r.Steps {
		lines = append(lines, row(fmt.Sprintf("  %d. %s", i+1, step.Rule), list(step.Kept)))
	}
	lines = append(lines, row("Selected: "+list(r.Selected)))
	if len(r.LoggedIn) > 0 {
		lines = append(lines, row("Logged in as: "+list(r.LoggedIn)))
	}
	if len(r.Ignored) > 0 {
		lines = append(lines, "", row("Ignored in the URI, because they belong to applications or other tools: "+list(r.Ignored)))
	}

	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(table, strings.Join(lines, "\n")+"\n")
	return cmp.Or(err, table.Flush())
}

// row joins cells for the table. Servers supply much of their text, which must
// not break the layout or control a terminal.
func row(cells ...string) string {
	for i, cell := range cells {
		cells[i] = strings.Map(func(r rune) rune {
			if unicode.IsControl(r) {
				return ' '
			}
			return r
		}, cell)
	}
	return strings.Join(cells, "\t")
}

func number(format string, seconds *float64, scale float64) string {
	if seconds == nil {
		return "-"
	}
	return fmt.Sprintf(format, *seconds*scale)
}

func list(items []string) string { return cmp.Or(strings.Join(items, ", "), "none") }
