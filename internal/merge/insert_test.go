package merge

import (
	"testing"
	"time"
)

func TestAProbeHasLongerOnlyIfItsOwnInsertHasExpiredOrAnotherWasSlow(t *testing.T) {
	const ms = time.Millisecond
	for _, test := range []struct {
		expired               int
		share, lastTook, want time.Duration
	}{
		{0, 0, 0, 50 * ms}, {0, 0, 10 * ms, 50 * ms}, {0, 0, 300 * ms, 600 * ms}, {3, 0, 10 * ms, 400 * ms}, {3, 0, 300 * ms, 600 * ms}, {1000, 0, 0, 3276800 * ms},
		{3, 900 * ms, 0, 400 * ms}, {3, 120 * ms, 0, 120 * ms}, {3, 20 * ms, 0, 50 * ms}, {3, 120 * ms, 300 * ms, 600 * ms},
	} {
		if got := ProbeTime(test.expired, test.share, test.lastTook); got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}
