package forward

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/session"
	"github.com/mongoroute/mongoroute/opmsg"
)

// This file has an operator who ends clients' work at any moment. Cluster.Cancel blocks, so the operator takes its steps one by one.

// simCancel is one request or transaction that a cancel has said it would end.
type simCancel struct {
	id    string
	calls int // of ended
}

func (s *simulation) operate() {
	switch s.random.IntN(8) {
	case 0:
		s.cancel(&status.Filter{MinAge: oneOf(s.world, 0, 20*time.Millisecond)}, nil)
	case 1, 2:
		s.cancelTransaction()
	case 3, 4:
		s.killSession()
	default:
		s.cancelListed()
	}
}

// cancelListed takes a moment to decide, in which the request may end and its memory serve another.
func (s *simulation) cancelListed() {
	var listed []status.Request
	s.onEachLoop(func(rt *Router) { listed = append(listed, rt.Requests(new(status.Filter), false)...) }, func() {
		if len(listed) > 0 {
			s.within(2*time.Millisecond, func() { s.cancel(&status.Filter{ID: oneOf(s.world, listed...).ID}, nil) })
		}
	})
}

func (s *simulation) cancelTransaction() {
	v := s.cluster.View()
	open := slices.DeleteFunc(slices.Collect(v.Deployment.Memory.Sessions.Transactions), func(t *session.Transaction) bool { return !t.Describe().Unfinished })
	if len(open) == 0 {
		return
	}
	slices.SortFunc(open, func(a, b *session.Transaction) int { return cmp.Compare(a.Describe().ID, b.Describe().ID) }) // a table has no order
	t := oneOf(s.world, open...)
	abort, _, cancelled := t.Cancel(v.Description)
	if !cancelled {
		return
	}
	shown := t.Describe()
	c := &simCancel{id: cluster.TransactionID(shown.ID)}
	s.cancels, s.doomed[shown.Session] = append(s.cancels, c), cancelledTransaction
	s.reach(cancelledTransaction)
	s.cluster.Abort(0, abort, func(error) { c.calls++ })
	s.cancel(&status.Filter{ID: c.id}, t)
}

func (s *simulation) cancel(f *status.Filter, t *session.Transaction) {
	var transactions []*session.Transaction
	if t != nil {
		transactions = append(transactions, t)
	}
	s.onEachLoop(func(rt *Router) {
		chosen, cancels := s.choose(rt, f, t), map[string]*simCancel{}
		for id := range chosen {
			cancels[id] = &simCancel{id: id}
		}
		shown := rt.Cancel(f, transactions, func(id string, err error) {
			if chosen[id] == nil {
				s.fail("request %s has ended for a cancel of %+v", id, *f)
			}
			cancels[id].calls++
			s.noteEnd(chosen[id], err)
		})
		for _, r := range shown {
			if chosen[r.ID] == nil {
				s.fail("a cancel of %+v has ended %+v", *f, r)
			}
			s.cancels = append(s.cancels, cancels[r.ID])
			s.noteCancel(chosen[r.ID], r.Stage)
		}
		if f.ID != "" && t == nil && len(shown) != len(chosen) {
			s.fail("a cancel has passed over request %s", f.ID)
		}
	}, func() {})
}

// choose returns the requests that a cancel may end, by their ids.
func (s *simulation) choose(rt *Router, f *status.Filter, t *session.Transaction) map[string]*simRequest {
	chosen := map[string]*simRequest{}
	leftovers, _ := rt.leftovers.list(f)
	for _, left := range leftovers {
		s.reach(cancelledLeftover)
		chosen[left.shown.ID] = s.set.requestOn(left.killer.work.Connection.Name)
		chosen[left.shown.ID].cancelled = true
	}
	for r := range rt.listed.All() {
		m, _ := opmsg.ParseMsg(r.message.B)
		m.Body = r.cmd.Body // which outlasts a large message
		id, asked := strconv.FormatUint(r.serial, 10), s.requests[opOf(wholeBody(m))]
		if asked.command != "killCursors" && (f.ID == id || f.ID == "" && s.now-r.arrived >= f.MinAge || t != nil && t.Describe().Session == asked.session) {
			chosen[id], asked.cancelled = asked, true
		}
	}
	return chosen
}

func (s *simulation) noteCancel(r *simRequest, stage string) {
	s.reach(cancelledWhile(stage))
	if r.inTransaction && r.command != "commitTransaction" {
		s.doomed[r.session] = cancelledTransaction
	}
}

// noteEnd takes the proxy at its word. A write in a wrap has its effect at a commit that does not name it, so the count is kept too.
func (s *simulation) noteEnd(r *simRequest, err error) {
	if err != nil {
		s.reach(unconfirmed)
		return
	}
	s.reach(confirmed)
	if !r.stopped {
		r.stopped, r.appliedAtStop = true, s.set.applied[r.op]
	}
}

// killSession is a client's own way to end work, here that of a request which is at a server or was lately sent.
func (s *simulation) killSession() {
	victim := s.requests[s.lastOp-s.random.IntN(3)]
	if running := s.set.atServers(); len(running) > 0 && s.oneIn(2) {
		victim = oneOf(s.world, running...).request
	}
	if victim == nil || victim.session == [16]byte{} {
		return
	}
	s.killed[victim.session] = true
	c := s.connect()
	c.send(0, func(int, bson.Raw, bool) { c.leave() }, "killSessions", array(doc("id", victim.session[:])))
}

// checkInterruption wants an operator's act behind each error that blames one.
func (s *simulation) checkInterruption(r *simRequest, text string) {
	cancelled := r.cancelled || r.inTransaction && s.doomed[r.session] != ""
	if strings.Contains(text, "an operator cancelled") && !cancelled || strings.Contains(text, killedText) && !s.killed[r.session] {
		s.fail("operation %d was ended in another's place: %s", r.op, text)
	}
}

// endedOnPurpose reports whether an error is a rule's or an operator's, which need not invite a retry. checkReply has vouched for it.
func endedOnPurpose(reply bson.Raw) bool {
	text, _ := reply.Lookup("errmsg").StringValueOK()
	return strings.Contains(text, "denies this request") || strings.Contains(text, "an operator cancelled") || strings.Contains(text, killedText) ||
		strings.Contains(text, "its session was killed")
}

func (s *simulation) cancelsHaveEnded() bool {
	return !slices.ContainsFunc(s.cancels, func(c *simCancel) bool { return c.calls == 0 })
}

func (s *simulation) checkCancels() {
	for _, c := range s.cancels {
		if c.calls != 1 {
			s.fail("the end of %s was reported %d times", c.id, c.calls)
		}
	}
	for op := range s.lastOp + 1 {
		switch r, applied := s.requests[op], s.set.applied[op]; {
		case r == nil:
		case r.stopped && applied != r.appliedAtStop:
			s.fail("write %d took effect after it was said to have stopped", op)
		case r.inTransaction && applied > 0 && s.doomed[r.session] != "":
			s.fail("statement %d was committed after %s", op, s.doomed[r.session])
		}
	}
}
