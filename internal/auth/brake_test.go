package auth

import (
	"net/netip"
	"slices"
	"strconv"
	"testing"
	"time"
)

func failing(b *Brake, name Name, times int) (delays []time.Duration) {
	for range times {
		delays = append(delays, b.Delay(loopback, name, true, 0))
	}
	return delays
}

func TestRepeatedFailuresWaitLongerUpToABound(t *testing.T) {
	const ms = time.Millisecond
	got := failing(new(Brake), ann, 200)
	if want := []time.Duration{0, 0, 0, 100 * ms, 200 * ms, 400 * ms, 800 * ms, 1600 * ms, 3000 * ms}; !slices.Equal(got[:9], want) || got[199] != 3000*ms {
		t.Errorf("got %v, and at last %v", got[:9], got[199])
	}
}

func TestTheRightGuessWaitsAsLongAsAWrongOne(t *testing.T) {
	var b Brake
	failing(&b, ann, 5)
	want := failing(new(Brake), ann, 6)[5]
	// A copy of the guess, sent while the first waits, must not give it away.
	for _, now := range []time.Duration{0, want - 1} {
		if got := b.Delay(loopback, ann, false, now); got != want {
			t.Errorf("at %v: got %v, want %v", now, got, want)
		}
	}
	if got := b.Delay(loopback, ann, false, want); got != 0 {
		t.Errorf("a success after the first was answered waits %v", got)
	}
}

func TestAGuesserSlowsNobodyElsesLogin(t *testing.T) {
	var b Brake
	failing(&b, ann, 10)
	if b.Delay(loopback, Name{User: "bob"}, false, 0) != 0 || b.Delay(loopback.Next(), ann, false, 0) != 0 {
		t.Error("another user, or another address, waits")
	}
	if failing(&b, Name{User: "cy"}, 1)[0] == 0 {
		t.Error("a change of name escapes the brake")
	}
}

func TestFailuresAreForgottenAfterAMinute(t *testing.T) {
	for idle, slowed := range map[time.Duration]bool{59 * time.Second: true, time.Minute: false} {
		var b Brake
		failing(&b, ann, 10)
		b.Forget(idle)
		if got := b.Delay(loopback, ann, true, idle); (got > 0) != slowed {
			t.Errorf("after %v the delay is %v", idle, got)
		}
	}
}

func TestAFullBrakeStopsGrowingAndStillSlows(t *testing.T) {
	var b Brake
	for i := range maxRecords + 100 {
		failing(&b, Name{User: strconv.Itoa(i)}, 1)
	}
	if got := b.Delay(netip.IPv6Loopback(), ann, true, 0); got != maxDelay || len(b.records) > maxRecords {
		t.Errorf("a delay of %v, with %d records", got, len(b.records))
	}
}
