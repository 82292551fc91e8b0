package reads

import (
	"sync/atomic"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// How long the set's answer is relied on. A server logs each refusal.
const answerAge, refusalAge = time.Second, time.Minute

// DefaultConcern is the level of the set's reads that name none. It counts as Majority until
// it is known to be less. Any loop may call Level, and one the rest.
type DefaultConcern struct {
	local   atomic.Bool
	asking  bool
	refused bool
	due     time.Duration
}

// Level returns it.
func (d *DefaultConcern) Level() Level {
	if d.local.Load() {
		return Local
	}
	return Majority
}

// Forget is for the time in which nobody asks.
func (d *DefaultConcern) Forget() { d.local.Store(false) }

// Due reports whether to send getDefaultRWConcern now.
func (d *DefaultConcern) Due(now time.Duration) bool { return !d.asking && now >= d.due }

// Asking notes that it has been sent.
func (d *DefaultConcern) Asking() { d.asking = true }

// Take takes the answer, and reports whether the proxy's account has newly been refused.
func (d *DefaultConcern) Take(reply *command.Reply, now time.Duration) (refused bool) {
	d.asking, d.due = false, now+answerAge
	switch {
	case reply.OK, reply.Code == command.CommandNotFound: // MongoDB 4.2 has no such setting
		concern := bsonwalk.Lookup(reply.Body, "defaultReadConcern").Document()
		d.local.Store(string(bsonwalk.Lookup(concern, "level").Text()) != "majority")
		d.refused = false
	case reply.Code == command.Unauthorized:
		d.local.Store(false)
		refused, d.refused, d.due = !d.refused, true, now+refusalAge
	}
	return refused
}
