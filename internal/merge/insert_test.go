package merge

import (
	"testing"
	"time"
)

func TestAProbeHasLongerOnlyIfItsOwnInsertHasExpiredOrAnotherWasSlow(t *testing.T) {
	const ms = time.Millisecond
	for _, test := range []struct {
		expired        int
		lastTook, want time.Duration
	}{
		{0, 0, 50 * ms}, {0, 10 * ms, 50 * ms}, {0, 300 * ms, 600 * ms}, {3, 10 * ms, 400 * ms}, {3, 300 * ms, 600 * ms}, {1000, 0, 3276800 * ms},
	} {
		if got := ProbeTime(test.expired, test.lastTook); got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}
