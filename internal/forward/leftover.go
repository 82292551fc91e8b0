package forward

import (
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// This file keeps writes in sight whose clients have left. The proxy has closed their connections, and a server goes on with them all the same.

const (
	// maxLeftovers is for one loop. Those that come later are only in the list of slow requests.
	maxLeftovers = 100
	// leftoverPause is between two questions, of which each is about one of them, unless the first has found it ended.
	leftoverPause = 250 * time.Millisecond
	// maxUnanswered is how many questions in a row may fail before one is forgotten, as when its server is gone.
	maxUnanswered = 5
)

type leftover struct {
	shown      status.Request
	arrived    time.Duration
	killer     *killer // which has not begun
	unanswered int
}

// leftovers are one loop's, with the one that is asked about next in front.
type leftovers struct {
	router   *Router
	all      []*leftover
	watching bool
}

// add is for a request that is about to lose its connection.
func (l *leftovers) add(r *request) {
	rt, named := l.router, r
	for named.origin.kind == scriptStep {
		named = named.origin.parent()
	}
	if named.shape == nil || !r.cmd.MayWrite() || r.cmd.InTransaction || len(l.all) == maxLeftovers {
		return
	}
	left := &leftover{shown: rt.describe(named, rt.loop.Now()), arrived: named.arrived, killer: newKiller(r, r.upstream, nil)}
	l.all = append(l.all, left)
	l.watch()
}

func (l *leftovers) watch() {
	if !l.watching && len(l.all) > 0 && l.router.cluster.Ctx.Err() == nil {
		l.watching = true
		l.router.loop.After(leftoverPause, l.ask)
	}
}

// ask forgets one if its server no longer runs it.
func (l *leftovers) ask() {
	if len(l.all) == 0 {
		l.watching = false
		return
	}
	next := l.all[0]
	answered := func(running bool) {
		listed := l.remove(next)
		if !running {
			l.router.loop.Post(l.ask)
			return
		}
		if listed {
			l.all = append(l.all, next)
		}
		l.watching = false
		l.watch()
	}
	k := next.killer
	if !k.inView() {
		answered(false)
		return
	}
	l.router.Call(k.user, command.OperationsOn(k.work.Connection), k.member.Address, func(reply []byte) {
		found, err := command.Sift(reply, k.work.Connection.Claim)
		next.unanswered++
		if err == nil {
			next.unanswered = 0
		}
		answered(found.Any || err != nil && next.unanswered < maxUnanswered)
	})
}

func (l *leftovers) remove(left *leftover) bool {
	i := slices.Index(l.all, left)
	if i >= 0 {
		l.all = slices.Delete(l.all, i, i+1)
	}
	return i >= 0
}

// list returns those that the filter admits.
func (l *leftovers) list(f *status.Filter) (chosen []*leftover, shown []status.Request) {
	for _, left := range l.all {
		age := l.router.loop.Now() - left.arrived
		if f.Admits(left.shown.ID, left.shown.Origin, age) {
			left.shown.AgeSeconds = age.Seconds()
			chosen, shown = append(chosen, left), append(shown, left.shown)
		}
	}
	return chosen, shown
}

func (l *leftovers) cancel(f *status.Filter, ended func(id string, err error)) []status.Request {
	chosen, shown := l.list(f)
	for _, left := range chosen {
		k := *left.killer // so that a cancel that fails can be tried again
		k.ended = func(err error) {
			if err == nil {
				l.remove(left)
			}
			ended(left.shown.ID, err)
		}
		l.router.loop.Post(k.begin)
	}
	return shown
}
