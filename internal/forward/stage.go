package forward

import (
	"fmt"

	"github.com/mongoroute/mongoroute/internal/pool"
)

// stage says what a request is waiting for.
type stage uint8

const (
	local      stage = iota // for nothing, or for the proxy itself: a look-up, a change for hello, its script's commands
	limited                 // for its turn under a rule
	held                    // for a server, or for the end of a pause
	catchingUp              // for its secondary to have the writes that it must see
	queued                  // for a connection
	sent                    // for a reply
	streaming               // for the next reply of a stream, or the next piece of a reply
	done
)

func (s stage) String() string {
	return [...]string{"local", "limited", "held", "held", "queued", "sent", "streaming", "done"}[s]
}

// transitions has a bit for each stage that may follow. A request goes from one wait to another through local.
var transitions = [done + 1]uint8{
	local:      1<<local | 1<<limited | 1<<held | 1<<catchingUp | 1<<queued | 1<<sent | 1<<done,
	limited:    1<<local | 1<<done,
	held:       1<<local | 1<<done,
	catchingUp: 1<<local | 1<<done,
	queued:     1<<local | 1<<done,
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
	r.stopTimer()
	if next != streaming {
		r.leaveStage()
	}
	switch r.stage = next; next {
	case limited:
		r.waited, r.waitedForServer, r.stats.queuedAt = true, true, r.router.loop.Now()
	case held:
		r.stats.queuedAt = r.router.loop.Now()
		r.router.held.Insert(&r.node, func(a, b *request) bool { return a.arrived < b.arrived })
		r.countHeld(1)
	case catchingUp:
		r.member.requests++
		r.member.catchUps[r.fresh.level].waiting.PushBack(&r.node)
		r.waited, r.stats.queuedAt = true, r.router.loop.Now()
	case queued:
		r.joinMember()
		r.waited, r.stats.queuedAt = true, r.router.loop.Now()
	case sent:
		r.joinMember()
		r.upstream.request, r.upstream.expect = r, r.id
		r.router.watch(r)
	case done:
		r.release()
	}
}

func (r *request) leaveStage() {
	switch r.stage {
	case local:
		r.node.Remove()
	case limited:
		r.turns.withdraw()
		r.endWait()
	case held:
		r.node.Remove()
		r.endWait()
		r.countHeld(-1)
	case catchingUp:
		r.node.Remove()
		r.member.requests--
		r.router.counters.ReadWaits++
		r.router.counters.ReadWaitTime += r.endWait()
	case queued:
		r.waiter.Cancel()
		r.member.requests--
		r.countWait()
	case sent, streaming: // the connection is not the request's to return
		r.upstream.request, r.upstream = nil, nil
		r.node.Remove()
		r.member.requests--
	}
}

func (r *request) joinMember() {
	r.member.requests++
	if lane := r.lane(); r.client != nil && lane != pool.LongWait && lane != pool.Control {
		r.startRunning()
	}
}

func (r *request) startRunning() {
	if !r.running {
		r.running = true
		r.router.running++
	}
}

func (r *request) stopRunning() {
	if r.running {
		r.running = false
		r.router.running--
	}
}

// release gives back what the request has kept from one stage to the next.
func (r *request) release() {
	r.waiter.Cancel() // in case a panic came before it was queued
	if r.history.OwnNumber {
		r.user.Sessions[r.router.index].Return(r.number, r.history.MayHaveRun())
	}
	r.stopRunning()
	r.endProtection()
	r.turns.leave()
	r.listed.Remove()
	r.countEnd()
	r.message.Release()
	r.router.recycle(r)
}
