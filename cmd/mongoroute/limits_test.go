package main

import (
	"runtime"
	"testing"
)

func TestAProcessorIsKeptFreeOfLoopsUnlessGOMAXPROCSIsSet(t *testing.T) {
	defer runtime.SetDefaultGOMAXPROCS()
	for _, test := range []struct {
		variable          string
		have, loops, want int
	}{{"", 1, 0, 2}, {"", 4, 0, 4}, {"", 4, 4, 5}, {"1", 1, 0, 1}} {
		t.Setenv("GOMAXPROCS", test.variable)
		runtime.GOMAXPROCS(test.have)
		if spareProcessor(test.loops); runtime.GOMAXPROCS(0) != test.want {
			t.Errorf("%+v: got %d", test, runtime.GOMAXPROCS(0))
		}
	}
}
