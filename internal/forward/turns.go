package forward

import (
	"fmt"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/rules"
)

// turns is a request's standing with the limiters that it must pass: its rules' in their order, and
// then its transaction's or cursor's. All take them in that order, so no two requests wait for each other.
type turns struct {
	r        *request
	taken    []*rules.Limiter
	mayBlock bool // set before its first turn
	// While the stage is limited.
	awaited *rules.Limiter
	ticket  *rules.Ticket
}

// A turnTaker says what becomes of a request that has had to wait.
type turnTaker interface {
	granted()
	refused(why string)
	// outdated reports that the wait is about to be taken over, and must not end meanwhile.
	outdated() bool
}

// take reports whether the request has a turn without waiting.
func (t *turns) take(l *rules.Limiter) bool {
	ok := l.Enter(t.r.now(), t.mayBlock)
	if ok {
		t.taken = append(t.taken, l)
	}
	return ok
}

// await queues the request for as long as it could be held. No queue is too full for one that is carried.
func (t *turns) await(l *rules.Limiter, carried bool, taker turnTaker) {
	r, loop := t.r, t.r.router.loop
	limit := r.router.view.HoldLimit()
	ticket, giveUp := &rules.Ticket{Bytes: len(r.message.B), MayBlock: t.mayBlock, Carried: carried}, loop.Now()+limit
	ask := func() { t.ask(taker, giveUp, limit) }
	ticket.Wake = func() {
		loop.Post(func() {
			if t.ticket == ticket {
				r.contain(ask)
			}
		})
	}
	joined := l.Join(ticket)
	if !joined {
		taker.refused("too many wait already")
		return
	}
	t.awaited, t.ticket = l, ticket
	r.enter(limited)
	ask()
}

func (t *turns) ask(taker turnTaker, giveUp, limit time.Duration) {
	if taker.outdated() {
		return
	}
	r, now := t.r, t.r.router.loop.Now()
	ok, until := t.awaited.Retry(t.ticket, now)
	switch {
	case ok:
		t.taken = append(t.taken, t.awaited)
		r.enter(local)
		taker.granted()
	case r.cmd.MaxTime != 0 && now >= r.deadline():
		r.enter(local)
		r.fail(command.MaxTimeMSExpired, "operation exceeded time limit while it waited for its turn")
	case now >= giveUp:
		r.enter(local)
		taker.refused(fmt.Sprintf("this one's turn did not come within %v", limit))
	default:
		r.wakeUp(earliest(until, giveUp, r.deadline()), func() { t.ask(taker, giveUp, limit) })
	}
}

func (t *turns) withdraw() {
	t.awaited.Withdraw(t.ticket)
	t.awaited, t.ticket = nil, nil
}

func (t *turns) leave() {
	for _, l := range t.taken {
		l.Leave(t.mayBlock)
	}
	clear(t.taken)
	t.taken = t.taken[:0]
}

// takeForLog binds the request again, once no other of its transaction or cursor is under way.
func (t *turns) takeForLog(l *rules.Limiter) {
	taker := logTurn{t.r}
	taken := t.take(l)
	if taken {
		taker.granted()
	} else {
		t.await(l, false, taker)
	}
}

type logTurn struct{ r *request }

func (l logTurn) granted() {
	l.r.work.TookTurn()
	l.r.bind()
}

func (l logTurn) refused(why string) {
	l.r.fail(command.ExceededTimeLimit, "an earlier request of its transaction or cursor has not ended, and "+why)
}

func (logTurn) outdated() bool { return false }
