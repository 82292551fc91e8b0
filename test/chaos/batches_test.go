package main

import (
	"context"
	"io"
	"testing"
)

// racingDriver answers each batch by its first flag.
type racingDriver struct {
	driver
	sees, fails string
}

func (d racingDriver) setFlags(_ context.Context, _ int, own []string, _ string) (bool, error) {
	if own[0] == d.fails {
		return false, io.EOF
	}
	return own[0] == d.sees, nil
}

func TestOneOfTwoAcknowledgedBatchesMustSeeTheOther(t *testing.T) {
	for name, c := range map[string]struct {
		driver     racingDriver
		violations int
	}{
		"the first sees":  {racingDriver{sees: "me-0"}, 0},
		"the second sees": {racingDriver{sees: "me-2"}, 0},
		"one fails":       {racingDriver{fails: "me-2"}, 0},
		"neither sees":    {racingDriver{}, 1},
	} {
		w := &worker{name: "me", driver: c.driver, history: newHistory()}
		err := raceByID(t.Context(), w)
		if found := w.history.violations; len(found) != c.violations || (err != nil) != (c.driver.fails != "") {
			t.Errorf("%s: found %v and the error %v, want %d violations", name, found, err, c.violations)
		}
	}
}
