package session

import (
	"sync/atomic"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/rules"
)

const (
	// maxWaiting bounds the requests that queue for one transaction or cursor.
	maxWaiting = 16
	// overhead is about what a log, or an entry of one, takes beside its message.
	overhead = 256
)

// protection is the part of a log that transactions and cursors have in common. Its owner's lock guards it.
type protection struct {
	// turn is for one request at a time, so that the log has the order that the server saw.
	turn   rules.Limiter
	budget *atomic.Int64
	bytes  int64
	ended  replay.Result // empty while the work is protected
}

func (p *protection) open(budget *atomic.Int64) {
	p.budget = budget
	p.turn.Configure(rules.Limits{Concurrent: 1, Waiting: maxWaiting})
}

// reserve says why the log cannot take a message of that length, if so.
func (p *protection) reserve(length int, limits *config.Replay) replay.Result {
	n := int64(length + overhead)
	if p.bytes+n > int64(limits.MaxTransactionBytes) {
		return replay.TooLarge
	}
	if p.budget.Add(n) > int64(limits.MaxBytes) {
		p.budget.Add(-n)
		return replay.NoMemory
	}
	p.bytes += n
	return ""
}

// end gives the memory back, once. It returns what there is to count.
func (p *protection) end(kind replay.Kind, why replay.Result) replay.Tally {
	if p.ended != "" {
		return replay.Tally{}
	}
	p.budget.Add(-p.bytes)
	p.ended, p.bytes = why, 0
	return replay.Unprotected(kind, why)
}
