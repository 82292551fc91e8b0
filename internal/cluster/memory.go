package cluster

import (
	"sync/atomic"

	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/internal/session"
)

// Memory is what the proxy remembers of one cluster's history, for all loops. It outlasts a change of URI, but not a move.
type Memory struct {
	Sessions  *session.Tables
	Latest    route.Latest
	Terms     replay.Terms
	Sightings reads.History // belongs to the first loop
	// RefusesNumbers is set once the service has said that it has no retryable writes.
	RefusesNumbers atomic.Bool
}

func newMemory() *Memory { return &Memory{Sessions: session.NewTables()} }
