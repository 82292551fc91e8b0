package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
)

// results is a whole run, as results.json holds it.
type results struct {
	Setup     setup            `json:"setup"`
	Scenarios []scenarioResult `json:"scenarios"`
}

type scenarioResult struct {
	Name     string    `json:"name"`
	Title    string    `json:"title"`
	Upstream string    `json:"upstream"`
	Rows     []row     `json:"contenders"`
	Verdicts []verdict `json:"targets"`

	columns []metric
	plot    metric
}

type row struct {
	Name    string            `json:"name"`
	Figures map[string]figure `json:"figures"` // by metric key
}

// figure is one metric over the rounds.
type figure struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
	// Low and High enclose the true median, with a confidence of about 95%.
	Low    float64   `json:"low"`
	High   float64   `json:"high"`
	Unit   string    `json:"unit"`
	Rounds []float64 `json:"rounds"`
}

// verdict is a target beside what was measured. A ratio is taken round by round.
type verdict struct {
	Target   string `json:"target"`
	Measured figure `json:"measured"`
	Met      bool   `json:"met"`
}

func summarize(s scenario, upstream string, samples map[string][]sample) scenarioResult {
	result := scenarioResult{Name: s.name, Title: s.title, Upstream: upstream, columns: s.columns, plot: s.plot}
	for _, c := range s.contenders {
		r := row{Name: c.name, Figures: map[string]figure{}}
		for _, m := range s.columns {
			if rounds := roundsOf(m, samples[c.name]); len(rounds) > 0 {
				r.Figures[m.key] = figureOf(rounds, m.unit)
			}
		}
		result.Rows = append(result.Rows, r)
	}
	for _, t := range s.targets {
		result.Verdicts = append(result.Verdicts, t.judge(samples))
	}
	return result
}

func roundsOf(m metric, samples []sample) []float64 {
	var rounds []float64
	for _, s := range samples {
		if value, ok := s[m]; ok {
			rounds = append(rounds, value)
		}
	}
	return rounds
}

func figureOf(rounds []float64, unit string) figure {
	sorted, n := slices.Sorted(slices.Values(rounds)), len(rounds)
	margin := max(int(float64(n)/2-0.98*math.Sqrt(float64(n))), 0) // by the ranks alone, so no distribution is assumed
	return figure{Low: sorted[margin], High: sorted[n-1-margin], Median: (sorted[(n-1)/2] + sorted[n/2]) / 2, Min: sorted[0], Max: sorted[n-1], Unit: unit, Rounds: rounds}
}

// judge counts a target as missed if its metric was not measured.
func (t target) judge(samples map[string][]sample) verdict {
	v := verdict{Target: t.String()}
	own, other := roundsOf(t.metric, samples[t.of]), roundsOf(t.metric, samples[t.against])
	if len(own) == 0 || t.against != "" && (len(other) != len(own) || slices.Contains(other, 0)) {
		return v
	}
	v.Measured = figureOf(own, t.metric.unit)
	if t.against != "" {
		ratios := make([]float64, len(own))
		for i := range own {
			ratios[i] = (own[i] - micros(t.margin) - (samples[t.of][i][t.hop] - samples[t.against][i][t.hop])) / other[i]
		}
		v.Measured = figureOf(ratios, "times") // round by round, since the machine's own speed drifts
	}
	v.Met = t.floor && v.Measured.Median >= t.limit || !t.floor && v.Measured.Median <= t.limit
	return v
}

func (t target) String() string {
	bound := "at most"
	if t.floor {
		bound = "at least"
	}
	if t.against == "" {
		return fmt.Sprintf("%s: %s %s %s %s", t.of, t.metric.label, bound, number(t.limit), t.metric.unit)
	}
	text := fmt.Sprintf("%s: %s %s %.3g times that of %s", t.of, t.metric.label, bound, t.limit, t.against)
	if t.hop != (metric{}) {
		text += ", plus the hop"
	}
	if t.margin > 0 {
		text += fmt.Sprint(", plus ", t.margin)
	}
	return text
}

func (r *results) save(dir string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err = errors.Join(err, os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	for name, contents := range map[string]string{"results.json": string(data) + "\n", "results.md": r.markdown(), "results.svg": r.svg()} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(contents), 0o644); err != nil {
			return err
		}
	}
	progressf("Wrote results.md, results.json and results.svg in %s", dir)
	return nil
}
