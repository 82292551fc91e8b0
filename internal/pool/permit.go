package pool

import (
	"time"

	"github.com/mongoroute/mongoroute/internal/list"
)

// This file says who may have a permit. All of it runs under Member.mu.

const (
	// An application is remembered this long after its last request, so that
	// a place stays free for its next one.
	appMemory = 10 * time.Second
	// maxRememberedApps bounds those of one user that have no request.
	maxRememberedApps = 64
)

// Claim says what a connection is wanted for.
type Claim struct {
	Lane Lane
	// MayBlock marks the kind of request that must not fill its lane: a write, a read that waits
	// for a majority as one does, or the wait of a cursor that has had no data lately.
	MayBlock bool
	App      string
	// Housekeeping marks a request of the proxy's. No place is kept for those, so they take none from a lone application.
	Housekeeping bool
	Since        time.Duration // orders the claims of one application
}

// app is one application of one user.
type app struct {
	name        string
	flows       [lanes][2]flow // the second may block
	requests    int            // that wait or have a permit
	unusedSince time.Duration  // 0 until a sweep has seen it with none
}

// flow is an application's requests of one kind. A full lane is shared evenly among flows.
type flow struct {
	app     *app
	queue   *queue
	permits int // the stalled too

	waiters []list.List[*Waiter] // by loop; nil until one has had to wait
	waiting int
	node    list.Node[*flow] // in queue, while it has waiters
}

// permit is the right to one connection. The zero value is none.
type permit struct {
	flow    *flow
	stalled bool // it has left its lane
}

// usage counts permits.
type usage struct{ all, mayBlock int }

func (u *usage) add(q *queue, n int) {
	u.all += n
	if q.mayBlock {
		u.mayBlock += n
	}
}

// admits reports whether f may take one more of limit places. Nobody knows
// beforehand which request will never end, so the last places are kept: a
// twentieth for requests that do not block, and a tenth, if the limit is shared
// among applications, for those that have few.
func (u usage) admits(f *flow, limit int, shared bool) bool {
	switch {
	case u.all >= limit:
		return false
	case limit == 1:
		return true
	}
	kept, mayBlock := max(limit/10, 1), limit-max(limit/20, 1)
	hasFew := !shared || f.permits < kept
	if !hasFew { // under a small limit, the tenth would be the place that they may not take
		mayBlock--
	}
	return (!f.queue.mayBlock || u.mayBlock < mayBlock) && (hasFew || u.all < limit-kept)
}

func (m *Member) admits(f *flow) bool {
	limits, p, lane := m.limits.Load(), f.queue.pool, f.queue.lane
	return (limits.Max[lane] == 0 || p.permits[lane].admits(f, limits.places(lane), len(p.apps) > 1)) &&
		(limits.Total == 0 || m.withinTotal(f, limits.Total))
}

// withinTotal keeps a tenth of total for the reserve and, unless it is tiny, one
// place for the control lane. Long waits may take half.
func (m *Member) withinTotal(f *flow, total int) bool {
	ordinary, long := m.permits[Ordinary], m.permits[LongWait]
	reserve, control := m.permits[Reserve].all, m.permits[Control].all
	if total >= 5 && f.queue.lane != Control {
		control = max(control, 1)
	}
	switch f.queue.lane {
	case Reserve, Control:
		return ordinary.all+long.all+reserve+control < total
	case LongWait:
		if !long.admits(f, max(total/2, 1), m.apps > 1) {
			return false
		}
	}
	rest := total - max(reserve, min(max(total/10, 1), total-1)) - control
	shared := m.apps > 1 || m.limits.Load().lowered // under an allowance, places are kept for applications still to come
	return usage{ordinary.all + long.all, ordinary.mayBlock + long.all}.admits(f, rest, shared)
}

// flowFor returns the flow in which a claim gets its permit or waits for it.
func (p *pool) flowFor(claim *Claim) *flow {
	a := p.housekeeping
	if !claim.Housekeeping {
		a = p.appNamed(claim.App)
	}
	a.requests++
	a.unusedSince = 0
	kind := 0
	if claim.MayBlock {
		kind = 1
	}
	if f := &a.flows[Ordinary][kind]; claim.Lane >= Reserve && p.member.admits(f) { // any that wait there are kept by the limit on reads
		return f
	}
	return &a.flows[claim.Lane][kind]
}

func (p *pool) appNamed(name string) *app {
	a := p.apps[name]
	if a == nil {
		a = p.newApp(name)
		p.apps[name] = a
		p.member.apps++
	}
	return a
}

func (p *pool) newApp(name string) *app {
	a := &app{name: name}
	for lane := range a.flows {
		for kind := range a.flows[lane] {
			f := &a.flows[lane][kind]
			f.app, f.queue, f.node.Value = a, &p.queues[lane][kind], f
		}
	}
	return a
}

// endRequest undoes flowFor.
func (p *pool) endRequest(a *app) {
	a.requests--
	if a.requests == 0 && a != p.housekeeping && (len(p.apps) > maxRememberedApps || p.closed.Load()) {
		p.forget(a)
	}
}

func (p *pool) forget(a *app) {
	delete(p.apps, a.name)
	p.member.apps--
}

// sweepApps forgets the applications that have been quiet, and all such of a closed pool.
func (p *pool) sweepApps(now time.Duration) {
	for _, a := range p.apps {
		switch {
		case a.requests > 0:
		case p.closed.Load() || a.unusedSince != 0 && now-a.unusedSince >= appMemory:
			p.forget(a)
		case a.unusedSince == 0:
			a.unusedSince = now
		}
	}
}

func (f *flow) take() permit {
	taken := permit{flow: f}
	taken.count(1)
	return taken
}

// giveBack frees the permit's place. Waiters are still to be admitted.
func (t *permit) giveBack() {
	t.count(-1)
	t.flow.queue.pool.endRequest(t.flow.app)
	*t = permit{}
}

func (t *permit) count(n int) {
	q := t.flow.queue
	p := q.pool
	t.flow.permits += n
	p.member.permits[q.lane].add(q, n)
	if t.stalled {
		p.stalled += n
		return
	}
	p.permits[q.lane].add(q, n)
	if q.isForReads() {
		p.member.reads.count(n)
	}
}
