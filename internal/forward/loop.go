// Package forward takes each request along one path: receive, admit, plan,
// acquire, send, result, finish. A retry, from result back to plan, is the only
// step backward. The package sequences; the decisions are made in pure packages.
//
// Each feature is a part of the request, with its own state, which the path asks and then
// obeys: its transaction or cursor, its rules, fresh reads, numbering, wrapping, merging and statistics.
//
// Everything here belongs to one event loop, and only code that runs on that
// loop may touch it: a client, its request, and the connection that serves it.
// What loops share is in package cluster.
package forward

import (
	"math"
	"math/rand/v2"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/list"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
)

// maxSpareRequests bounds what a burst leaves behind on a loop.
const maxSpareRequests = 1024

// Loop is one event loop's state, for all clusters.
type Loop struct {
	instance *cluster.Instance
	index    int
	loop     transport.Loop
	random   *rand.Rand

	clients       list.List[*client]
	active        int // requests that have not finished
	urgent        int // those of them that a shutdown need not wait for
	spare         []*request
	jobs          [buffer.Tiers]list.List[*job] // the first of each is running
	lastMessageID int32
	lastSerial    uint64 // steps by the number of loops, so that no two share one
	scratch       []byte
	worked        bool // see Serving
	lateInGrace   bool // the proxy is shutting down, and will soon close its idle clients
	closingIdle   bool // the proxy is shutting down, and keeps no client between requests
}

// Loops are an instance's loops, in its order.
type Loops []*Loop

// NewLoops returns the state of each of the instance's loops.
func NewLoops(in *cluster.Instance, seed uint64) (loops Loops) {
	firstSerial := seed % 1e9 // so that an id from another process is unlikely to name a request here
	for i, loop := range in.Loops {
		loops = append(loops, &Loop{instance: in, index: i, loop: loop, lastSerial: firstSerial + uint64(i), random: rand.New(rand.NewPCG(seed, uint64(i)))})
	}
	return loops
}

func (l *Loop) messageID() int32 {
	l.lastMessageID = l.lastMessageID%math.MaxInt32 + 1
	return l.lastMessageID
}

func (l *Loop) newRequest() *request {
	l.active++
	last := len(l.spare) - 1
	if last < 0 {
		return new(request)
	}
	r := l.spare[last]
	l.spare = l.spare[:last]
	return r
}

func (l *Loop) recycle(r *request) {
	l.active--
	if r.origin.urgent {
		l.urgent--
	}
	if r.panicked {
		return
	}
	*r = request{stage: done, turns: turns{taken: r.turns.taken[:0]}}
	if len(l.spare) < maxSpareRequests {
		l.spare = append(l.spare, r)
	}
}

// Drain closes the clients that have said nothing since the last call with
// quiet set, or with idle set all that are between requests, now and from now
// on. It counts what is left. Unless of is nil, it looks only at that listener's.
func (l *Loop) Drain(of *cluster.Listener, quiet, idle bool) (clients, requests int) {
	if of == nil {
		l.closingIdle, requests = idle, l.active-l.urgent
	} else {
		of.ClosingIdle.Store(idle)
	}
	if !quiet && !idle && of == nil {
		return l.clients.Len(), requests
	}
	l.clients.Each(func(c *client) {
		if of != nil && c.listener != of {
			return
		}
		if (quiet || idle) && c.closable() && (idle || !c.recentlyActive && !c.loadBalanced) {
			c.conn.Close()
			return
		}
		clients++
		if quiet {
			c.recentlyActive = !c.idle()
		}
		if of != nil && c.request != nil {
			requests++
		}
	})
	return clients, requests
}

// SetLateInGrace is called during a shutdown.
func (l *Loop) SetLateInGrace(late bool) { l.lateInGrace = late }

// CloseClients closes a listener's clients at once, or every client if it is nil.
func (l *Loop) CloseClients(of *cluster.Listener) {
	l.clients.Each(func(c *client) {
		if of == nil || c.listener == of {
			c.conn.Close()
		}
	})
}
