package forward

import (
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/list"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

const (
	// settleTime bounds the wait for a majority to have one of a new primary's writes, unless reads.maxWait is more.
	settleTime = 2 * time.Second
	// questionGap is the least time between two questions while reads come faster than they are answered.
	questionGap = time.Millisecond
)

// question asks the primary how far it has got, for all of one loop's reads that wait to know.
type question struct {
	router  *Router
	waiting list.List[*request]
	pending bool // one is out, or about to be

	election  bson.ObjectID // of the primary that is asked; zero while there is none
	electedAt time.Duration
	round     int // counts the changes of election
	latest    reads.Points
}

func electionOf(d *sdam.Description) bson.ObjectID {
	if primary, known := d.Primary(); known {
		return primary.ElectionID
	}
	return bson.NilObjectID
}

// follow takes a new view. No read waits for the answer of a primary that has been replaced.
func (q *question) follow() {
	rt := q.router
	if election := electionOf(rt.view.Description); election != q.election {
		q.election, q.electedAt, q.round, q.pending = election, rt.loop.Now(), q.round+1, false
		q.waiting.Each(func(r *request) { r.contain(r.retry) })
	}
}

// unsettled reports whether a majority read could miss the last majority writes of the primary before, as it can until
// a majority has one of the new primary's own. A set with an arbiter can stay so for days, so this soon says no.
func (q *question) unsettled() bool {
	rt := q.router
	primary, known := rt.view.Description.Primary()
	return known && max(primary.MajorityOpTime.Term, q.latest.Majority.Term) < command.TermOf(q.election) &&
		rt.loop.Now() < q.electedAt+max(settleTime, rt.view.Config.Reads.MaxWait) && !route.LacksMajority(rt.view.Description)
}

// askIn makes sure of a question for those who wait. Even with no delay it goes only after the reads that have come together.
func (q *question) askIn(delay time.Duration) {
	if q.pending || q.waiting.Len() == 0 {
		return
	}
	q.pending = true
	round := q.round
	ask := func() {
		if round == q.round {
			q.ask()
		}
	}
	if delay > 0 {
		q.router.loop.After(delay, ask)
	} else {
		q.router.loop.Post(ask)
	}
}

func (q *question) ask() {
	rt, round := q.router, q.round
	primary, _ := rt.view.Description.Primary()
	var serves uint64 // the serial of the last request that had arrived when it was written
	began := rt.loop.Now()
	rt.counters.ReadQuestions++
	rt.callUrgently(rt.cluster.Directory.ProxyUser(), command.IsMaster(), primary.Address, func() { serves = rt.lastSerial }, func(reply []byte) {
		if round == q.round {
			q.answered(new(sdam.ParseHello(primary.Address, reply)), serves, began)
		}
	})
}

func (q *question) answered(s *sdam.Server, serves uint64, began time.Duration) {
	round, points := q.round, reads.PointsOf(s)
	if s.Type == sdam.RSPrimary {
		q.latest = points
	} else {
		q.router.view.Deployment.Topology.RequestCheck()
	}
	unsettled := q.unsettled()
	q.waiting.Each(func(r *request) {
		switch {
		case s.Type != sdam.RSPrimary:
			r.contain(r.fresh.unanswered)
		case r.serial <= serves && (!unsettled || r.fresh.level != reads.Majority):
			r.contain(func() { r.fresh.answered(points) })
		}
	})
	if round == q.round {
		q.pending = false
		q.askIn(began + questionGap - q.router.loop.Now())
	}
}
