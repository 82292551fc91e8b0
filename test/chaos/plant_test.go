package main

import (
	"testing"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestEachPlantFitsTheSourceAndNamesItsFaults(t *testing.T) {
	root, err := mongotest.Root()
	if err != nil {
		t.Fatal(err)
	}
	for name, p := range plants {
		if _, _, err := p.apply(root); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		if _, err := newSchedule(settings{only: p.faults, replay: true}); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
