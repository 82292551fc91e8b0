package main

import (
	"context"
	"fmt"
	"time"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

const (
	// coldStart and warmStart are how long after the clients' start the measured part begins.
	coldStart = 3 * time.Second
	warmStart = 8 * time.Second
	// farRounds leaves two rounds, so that a scenario takes under a minute.
	farRounds = 15
)

var (
	serverConnections = metric{"serverConnections", "connections that the server got", "count"}

	at2ms, at50ms, at100ms = farAway(2 * time.Millisecond), farAway(50 * time.Millisecond), farAway(100 * time.Millisecond)
)

// farServer is a mongod that demands logins, behind a slow link that direct clients and the proxy both use.
type farServer struct {
	kind      *upstreamKind
	roundTrip time.Duration
}

func farAway(roundTrip time.Duration) farServer {
	return farServer{roundTrip: roundTrip, kind: &upstreamKind{start: func(ctx context.Context, _ *rig) (*upstream, error) {
		u, err := startWithLogins(ctx, 1, mongotest.Options{Relayed: true})
		if err == nil {
			u.mongod.Relay.SetRoundTrip(roundTrip)
			u.description += fmt.Sprintf(" It demands logins, and its link has a round trip of %v.", roundTrip)
		}
		return u, err
	}}}
}

func (f farServer) readers(name string, from time.Duration) scenario {
	return f.reads(name, "400 clients with 50 ms between their requests", pacedLoad{clients: 400, pause: 50 * time.Millisecond, from: from})
}

func (f farServer) impatientReaders() scenario {
	s := f.reads("impatient", "100 clients that make 5 a second, and give up and reconnect after 1 s",
		pacedLoad{clients: 100, pause: 200*time.Millisecond - f.roundTrip, from: coldStart, patience: time.Second})
	s.columns = append(s.columns, givenUp)
	return s
}

func (f farServer) reads(name, who string, l pacedLoad) scenario {
	s := f.scenario(name, fmt.Sprintf("%s, from %v after their start", who, l.from), l.measure)
	s.files = 4 * l.clients // the relay is in this process, and has two for each
	s.columns, s.plot = []metric{rate, p50, p99, serverConnections}, rate
	s.targets = []target{atLeast(0.95, rate, direct), f.withinRoundTrip(p99)}
	return s
}

func (f farServer) scenario(name, who string, measure measurement) scenario {
	return scenario{
		name: fmt.Sprintf("far-%d-%s", f.roundTrip.Milliseconds(), name), title: fmt.Sprintf("Point find, real mongod %v away, %s", f.roundTrip, who),
		upstream: f.kind, contenders: []contender{direct, mongoroute}, stretch: farRounds,
		measure: func(ctx context.Context, t trial) (sample, error) {
			got, err := measure(ctx, t)
			if err == nil {
				got[serverConnections] = float64(t.upstream.mongod.Relay.Accepted() - t.upstream.accepted)
			}
			return got, err
		},
	}
}

func (f farServer) withinRoundTrip(m metric) target {
	t := atMost(1, m, direct)
	t.margin = f.roundTrip
	return t
}
