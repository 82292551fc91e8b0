package mongotest

import (
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const testRoundTrip = 100 * time.Millisecond

// overDistance runs a test on a simulated clock, with both ends of a distant connection.
func overDistance(t *testing.T, test func(t *testing.T, near, far net.Conn)) {
	synctest.Test(t, func(t *testing.T) {
		var running sync.WaitGroup
		defer running.Wait()
		conn, far := net.Pipe()
		near := newDistant(conn, testRoundTrip, &running)
		defer near.Close()
		test(t, near, far)
	})
}

func TestADistantExchangeTakesARoundTripAndTheFirstTakesTwo(t *testing.T) {
	overDistance(t, func(t *testing.T, near, far net.Conn) {
		go func() { _, _ = io.Copy(far, far) }()
		for _, want := range []time.Duration{2 * testRoundTrip, testRoundTrip} {
			start := time.Now()
			for _, part := range []string{"a", "b", "c"} {
				_, err := io.WriteString(near, part)
				must(t, err)
			}
			echo := make([]byte, 3)
			_, err := io.ReadFull(near, echo)
			if took := time.Since(start); err != nil || string(echo) != "abc" || took != want {
				t.Errorf("got %q and %v after %v, want it after %v", echo, err, took, want)
			}
		}
	})
}

func TestTheEndOfADistantConnectionArrivesLateAndAfterItsBytes(t *testing.T) {
	for _, closing := range []string{"near", "far"} {
		overDistance(t, func(t *testing.T, from, to net.Conn) {
			if closing == "far" {
				from, to = to, from
			}
			time.Sleep(testRoundTrip) // the handshake
			start, sent := time.Now(), strings.Repeat("x", 100_000)
			_, err := io.WriteString(from, sent)
			must(t, errors.Join(err, from.Close()))
			got, err := io.ReadAll(to)
			if took := time.Since(start); err != nil || string(got) != sent || took != testRoundTrip/2 {
				t.Errorf("the %s side closed: got %d bytes and %v after %v", closing, len(got), err, took)
			}
		})
	}
}

func TestAClosedDistantConnectionTakesNoWrite(t *testing.T) {
	overDistance(t, func(t *testing.T, near, _ net.Conn) {
		must(t, near.Close())
		for range 20 {
			if _, err := io.WriteString(near, "late"); !errors.Is(err, net.ErrClosed) {
				t.Fatalf("got %v", err)
			}
		}
	})
}
