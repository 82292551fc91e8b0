package forward

import (
	"fmt"

	"github.com/mongoroute/mongoroute/internal/pool"
)

// stage says what a request is waiting for.
type stage uint8

const (
	local      stage = iota // for nothing, or for its delegate
	limited                 // for its turn under a rule, or in a log
	held                    // for a server, or for the end of a pause
	asking                  // for the primary to say what it must see
	catchingUp              // for its secondary to have the writes that it must see
	queued                  // for a connection
	merged                  // with others of its kind, for their command to go or to be answered
	sent                    // for a reply
	streaming               // for the next reply of a stream, or the next piece of a reply
	done
)

func (s stage) String() string {
	return [...]string{"local", "limited", "held", "held", "held", "queued", "queued", "sent", "streaming", "done"}[s]
}

func (s stage) waitsInProxy() bool { return s >= limited && s <= merged }

// transitions has a bit for each stage that may follow. A request goes from one wait to another through local.
var transitions = [done + 1]uint16{
	local:      1<<local | 1<<limited | 1<<held | 1<<asking | 1<<catchingUp | 1<<queued | 1<<merged | 1<<sent | 1<<done,
	limited:    1<<local | 1<<done,
	held:       1<<local | 1<<done,
	asking:     1<<local | 1<<done,
	catchingUp: 1<<local | 1<<done,
	queued:     1<<local | 1<<done,
	merged:     1<<local | 1<<done,
	sent:       1<<local | 1<<streaming | 1<<done,
	streaming:  1<<local | 1<<done,
}

// enter is the one place where a request changes its stage, and with that its
// timer, the lists that it is in, and the counts that it is part of. It calls
// no other request.
func (r *request) enter(next stage) {
	if transitions[r.stage]&(1<<next) == 0 {
		panic(fmt.Sprintf("a request cannot go from %v to %v", r.stage, next))
	}
	rt := r.router
	r.wait.stopTimer()
	if next != streaming {
		r.leaveStage()
	}
	r.stage = next
	if next.waitsInProxy() {
		r.wait.waited, r.wait.since = true, rt.loop.Now()
	}
	switch next {
	case limited:
		r.wait.forServer = true
	case held:
		rt.held.Insert(&r.node, func(a, b *request) bool { return a.arrived < b.arrived })
		rt.countHeld(1, len(r.message.B))
	case asking, catchingUp:
		r.member.requests++
		r.fresh.queue().PushBack(&r.node)
	case queued:
		r.joinMember()
		r.merge.noteQueued(true)
	case merged:
		r.joinMember()
		r.merge.queue().PushBack(&r.node)
	case sent:
		r.joinMember()
		r.upstream.request, r.upstream.expect = r, r.id
		rt.watch(r)
		r.origin.noteWritten()
	case done:
		r.release()
	}
}

func (r *request) leaveStage() {
	r.node.Remove()
	if r.stage.waitsInProxy() && r.merge.batch == nil {
		r.stats.waited(r.stage, r.router.loop.Now()-r.wait.since)
	}
	switch r.stage {
	case limited:
		r.turns.withdraw()
	case held:
		r.router.countHeld(-1, len(r.message.B))
	case asking, catchingUp:
		r.member.requests--
	case merged:
		r.member.requests--
		r.merge.batch = nil
	case queued:
		r.merge.noteQueued(false)
		r.waiter.Cancel()
		r.member.requests--
	case sent, streaming: // the connection is not the request's to return
		r.upstream.request, r.upstream = nil, nil
		r.member.requests--
	}
}

func (r *request) joinMember() {
	r.member.requests++
	if lane := r.lane(); r.client != nil && lane != pool.LongWait && lane != pool.Control {
		r.setRunning(true)
	}
}

// release gives back what the request has kept from one stage to the next.
func (r *request) release() {
	r.waiter.Cancel() // in case a panic came before it was queued
	r.merge.leave(true)
	r.number.release()
	r.setRunning(false)
	r.obey(r.work.Left(r.abandoned))
	r.turns.leave()
	r.listed.Remove()
	r.stats.end()
	r.message.Release()
	r.router.recycle(r)
}
