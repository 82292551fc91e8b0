package sdam

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

// withScanner seeds a Scanner with a, a secondary of the primary c.
func withScanner(t *testing.T, test func(*testing.T, *network, *Scanner)) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		for _, address := range []string{a, b} {
			n.edit(address, func(s *fakeServer) { s.hello, s.delay = secondaryOf(a, b, c), ms; s.hello["primary"] = c })
		}
		n.edit(c, func(s *fakeServer) { s.hello, s.delay, s.streams = primaryOf(1, a, b, c), ms, true })
		scanner, err := NewScanner(n.config(a))
		must(t, err)
		defer scanner.Close()
		test(t, n, scanner)
	})
}

func TestAScanVisitsThePrimaryFirstThenKnownMembersByAge(t *testing.T) {
	withScanner(t, func(t *testing.T, n *network, s *Scanner) {
		expect(t, "before a scan", n.takeVisits(), "[]")
		expect(t, "found", s.Scan(t.Context()), `ReplicaSetWithPrimary "rs": a:1 RSSecondary, b:1 RSSecondary, c:1 RSPrimary`)
		expect(t, "the first order", n.takeVisits(), "[a:1 c:1 b:1]")
		s.Scan(t.Context())
		expect(t, "the second", n.takeVisits(), "[c:1 a:1 b:1]")
		s.ReportError(AppError{Address: a, Reply: extJSON(t, notPrimary)})
		s.Scan(t.Context())
		expect(t, "with an Unknown member", n.takeVisits(), "[c:1 b:1 a:1]")
		s.Close()
		expect(t, "dials and open connections", []int{len(n.get(c).dials), len(n.get(c).conns)}, "[1 0]")
	})
}

func TestAScanRetriesAKnownMemberOnceThenLetsItCoolDown(t *testing.T) {
	withScanner(t, func(t *testing.T, n *network, s *Scanner) {
		s.Scan(t.Context())
		n.edit(b, func(s *fakeServer) { s.down = true; s.cut() })
		s.Scan(t.Context())
		expect(t, "dials", n.get(b).dials, "[2ms 5ms]")
		n.edit(b, func(s *fakeServer) { s.down = false })
		advance(cooldown - ms)
		expect(t, "within the cooldown", s.Scan(t.Context()).Servers[1].Type, "Unknown")
		expect(t, "after it", s.Scan(t.Context()).Servers[1].Type, "RSSecondary")
	})
}

func TestAScanEndsAmongMembersThatDisownEachOther(t *testing.T) {
	withScanner(t, func(t *testing.T, n *network, s *Scanner) {
		n.edit(a, func(s *fakeServer) { s.hello = secondaryOf(b); s.hello["me"] = b })
		n.edit(b, func(s *fakeServer) { s.hello = secondaryOf(a); s.hello["me"] = a })
		s.Scan(t.Context())
		expect(t, "visits", n.takeVisits(), "[a:1 b:1]")
	})
}

func TestScannerSelectScansOnlyWhenStaleOrUnsatisfied(t *testing.T) {
	withScanner(t, func(t *testing.T, n *network, s *Scanner) {
		visits := func(wanted ServerType) (int, error) {
			_, err := s.Select(t.Context(), ofType(wanted))
			return len(n.takeVisits()), err
		}
		for _, step := range []struct {
			after time.Duration
			want  string
		}{{0, "3"}, {59 * time.Second, "0"}, {time.Second, "3"}} {
			advance(step.after)
			count, err := visits(RSPrimary)
			must(t, err)
			expect(t, "visits", count, step.want)
		}
		start := time.Now()
		count, err := visits(RSArbiter)
		_, gaveUp := errors.AsType[*SelectionError](err)
		expect(t, "trying once, after the floor", []any{count, gaveUp, time.Since(start)}, "[3 true 503ms]")
	})
}

func TestAPersistentScannerScansUntilItSucceedsOrTimesOut(t *testing.T) {
	withScanner(t, func(t *testing.T, n *network, s *Scanner) {
		s.Persist = true
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		time.AfterFunc(700*ms, func() { n.edit(b, func(s *fakeServer) { s.hello["secondary"] = false }) })
		servers, err := s.Select(ctx, ofType(RSOther))
		must(t, err)
		expect(t, "on the third scan", []any{servers, time.Since(n.epoch)}, "[[b:1 RSOther] 1.009s]")
		_, err = s.Select(ctx, ofType(RSArbiter))
		expect(t, "timing out", []any{errors.Is(err, context.DeadlineExceeded), time.Since(n.epoch)}, "[true 2s]")
	})
}

func TestACancelledScanBlamesNoServer(t *testing.T) {
	withScanner(t, func(t *testing.T, n *network, s *Scanner) {
		s.Scan(t.Context())
		n.edit(c, func(s *fakeServer) { s.frozen = true })
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		expect(t, "the member that was being asked", s.Scan(ctx).Servers[2], "c:1 RSPrimary")
	})
}
