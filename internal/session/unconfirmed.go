package session

import (
	"fmt"
	"sync"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
)

// This file bounds the transactions of which no server has run a statement. A client can make those up as
// fast as it can send. No bound refuses a statement, so a flood of them fails nobody else's transaction.

const (
	// roomyTable is how many transactions are kept before the spare ones make room for new ones.
	roomyTable = 16_384
	// roomSample is how many entries each new one then looks at, so about one in so many stays spare.
	roomSample = 8
	// maxUnconfirmedDead bounds one user's transactions that are kept only because the proxy failed a later statement.
	maxUnconfirmedDead = 10_000
	// maxUnconfirmedAborts is how many of those a server is asked to abort in one sweep of the tables.
	// The aborts share a pool's reserve with everyone's commits.
	maxUnconfirmedAborts = 128
)

var errTooManyDead = fmt.Errorf("the proxy has failed statements in %d of its user's transactions that it has seen no server run, "+
	"and remembers no more", maxUnconfirmedDead)

// makeRoom is called under the stripe's lock, before a session is added to it.
func makeRoom(s *stripe[route.SessionKey, Transaction]) {
	if len(s.entries) < roomyTable/stripes {
		return
	}
	seen := 0
	for key, t := range s.entries { // from a random place
		spare := t.forgetIfSpare()
		if spare {
			delete(s.entries, key)
		}
		seen++
		if seen == roomSample {
			return
		}
	}
}

// forgetIfSpare ends an entry without which no server would commit anything more. No server has a Rejected
// or Unsent transaction, and for the others the entry knows no more than one that is made anew.
func (t *Transaction) forgetIfSpare() (spare bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.confirmed || t.requests > 0 {
		return false
	}
	switch t.state {
	case Unsent, Rejected, Ended, Foreign, InDoubt, Decided:
		t.forget()
		return true
	}
	return false
}

// replaced follows its session's next transaction.
func (t *Transaction) replaced() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forget()
}

// forget is called under mu, as the transaction leaves its table.
func (t *Transaction) forget() {
	t.unprotect(replay.Over)
	if t.counted != nil {
		t.counted.release(t.client.Owner)
		t.counted = nil
	}
}

// hold makes t the request's transaction, which is not spare meanwhile. It may be nil.
func (w *Work) hold(t *Transaction) {
	t.addRequests(1)
	w.transaction.addRequests(-1)
	w.transaction = t
}

func (t *Transaction) addRequests(n int) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.requests += n
}

// killUnconfirmed is kill for a transaction that another instance may have begun. An error tells a client that the rest cannot
// be committed, which only an entry ensures. So with no room for one the client is closed, which promises nothing. It is called under mu.
func (t *Transaction) killUnconfirmed(w *Work, cause *command.Error) (v Verdict) {
	kept, aborts := w.tables.dead.take(t.client.Owner)
	if kept {
		t.counted = &w.tables.dead
		v = t.kill(cause, w.cluster.Servers)
	} else {
		t.unprotect(replay.Over)
		v = t.abort(w.cluster.Servers)
		v.HangUp = errTooManyDead
	}
	if !aborts {
		v.Chores = nil
	}
	return v
}

// deadCounts has how much of maxUnconfirmedDead and of maxUnconfirmedAborts each user has taken. Its lock is taken last.
type deadCounts struct {
	mu           sync.Mutex
	kept, aborts map[uint64]int
}

func (d *deadCounts) take(owner uint64) (kept, aborts bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.kept == nil {
		d.kept, d.aborts = map[uint64]int{}, map[uint64]int{}
	}
	kept = d.kept[owner] < maxUnconfirmedDead
	if kept {
		d.kept[owner]++
	}
	d.aborts[owner]++
	return kept, d.aborts[owner] <= maxUnconfirmedAborts
}

func (d *deadCounts) release(owner uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.kept[owner]--
	if d.kept[owner] == 0 {
		delete(d.kept, owner)
	}
}

func (d *deadCounts) swept() {
	d.mu.Lock()
	defer d.mu.Unlock()
	clear(d.aborts)
}
