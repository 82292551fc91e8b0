package main

import "testing"

func TestMemoryIsTrimmedOnceAfterABurstThatIsLargeForTheHeap(t *testing.T) {
	const mb = 1 << 20
	var trim trimmer
	for i, step := range []struct {
		allocated, live uint64
		want            bool
	}{
		{1000, 0, false},         // nothing to speak of
		{5 * mb, mb, false},      // in the burst
		{5*mb + 1000, mb, true},  // after it
		{5*mb + 2000, mb, false}, // once
		{7 * mb, 40 * mb, false},
		{7 * mb, 40 * mb, false}, // small beside the heap that it would scan
	} {
		if got := trim.due(step.allocated, step.live); got != step.want {
			t.Errorf("step %d: due is %v", i, got)
		}
	}
}
