package sdam

import (
	"testing"
	"time"
)

func TestRTTStartsAfreshHoweverTheServerIsRestored(t *testing.T) {
	handshake := func(r fixture) { r.ReportHandshake(a, 0, helloReply(primaryOf(1, a))) }
	for name, c := range map[string]struct {
		streams bool
		restore func(fixture)
	}{
		"by the stream":                 {true, func(r fixture) { r.announce(a, primaryOf(1, a)) }},
		"by a handshake, when streamed": {true, handshake},
		"by a handshake, when polled":   {false, handshake},
	} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, func(s *fakeServer, _ *Config) { s.streams, s.delay = c.streams, 100*ms }, func(r fixture) {
				advance(300 * ms) // the floor keeps a check from coming first
				r.edit(a, func(s *fakeServer) { s.delay = 10 * ms })
				r.reportReply(notPrimary)
				expect(r, "while Unknown", r.server().RTT, "0s")
				c.restore(r)
				advance(150 * ms)
				expect(r, "restored", r.server().Type, "RSPrimary")
				advance(time.Second)
				expect(r, "afterwards", r.server().RTT, "10ms")
			})
		})
	}
}
