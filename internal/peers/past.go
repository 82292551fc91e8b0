package peers

import (
	"maps"
	"slices"
	"time"
)

// This file remembers the peers whose links have ended, whose work may still arrive.

type pastPeer struct {
	state  State
	ended  time.Time
	closed bool // its link was, as when its process ends, and did not just fall silent
}

// Past is what is known of the instances that have no link now.
type Past struct {
	// States are the last that they have sent.
	States []State
	// Unknown says that an instance may be running which has never sent one.
	Unknown bool
	// Exited says that one has lately stopped, and that every listed address has had a link. Work that no peer owns was then that one's.
	Exited bool
}

// Past returns it.
func (g *Group) Past() (past Past) {
	g.mu.Lock()
	defer g.mu.Unlock()
	members := g.members()
	for address, p := range g.past {
		recent := time.Since(p.ended) < rememberSilent
		if !recent && !slices.ContainsFunc(members, func(m Member) bool { return m.Address == address && m.Err != nil }) {
			delete(g.past, address)
			continue
		}
		past.States, past.Exited = append(past.States, p.state), past.Exited || recent && p.closed
	}
	for _, m := range members {
		if _, remembered := g.past[m.Address]; m.State.Version == "" && (m.Err == nil || !remembered) {
			past.Unknown, past.Exited = past.Unknown || !m.Stopped, false
		}
	}
	return past
}

// maxPast bounds what a name whose addresses keep changing leaves behind.
const maxPast = 1024

// remember is called under the lock.
func (g *Group) remember(p *Peer, closed bool) {
	if len(g.past) >= maxPast {
		maps.DeleteFunc(g.past, func(_ string, old pastPeer) bool { return time.Since(old.ended) >= rememberSilent })
	}
	if p.state.Version != "" && len(g.past) < maxPast {
		g.past[p.address] = pastPeer{p.state, p.since, closed}
	}
}
