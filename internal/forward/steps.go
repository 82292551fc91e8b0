package forward

import (
	"slices"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/pool"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// scriptRun is the delegate of a request that takes several commands. Each is a request of its own: a child.
type scriptRun struct {
	r        *request
	script   script.Script
	then     func()           // takes the request on after the script, unless that has answered it
	children []*request       // running
	next     []script.Command // to start once the client has read its replies
	loan     loan             // for the next command
	dropped  bool             // a command has ended with no result, so the script is due its Abandon
	timedOut bool             // the command that is running was cancelled at the script's limit
	starting bool             // advance is on the stack
	last     reply            // the script's answer, which only lasts until advance returns
}

// loan is a connection that is still lent, after the reply to a request. The zero value is none.
type loan struct {
	connection *upstream
	member     *member
	server     *sdam.Server
}

// handOn concludes a command that has succeeded on u. The next one goes there too, if it starts at once and its cluster has
// no other primary. After a move, that is the only way left to the old cluster.
func (s *scriptRun) handOn(child *request, u *upstream, conclude func()) {
	v := child.router.view
	primary, known := v.Description.Primary()
	if child.deployment.SameServers(v.Deployment) && (!known || primary.ElectionID != child.server.ElectionID) {
		u.slot.Release()
		conclude()
		return
	}
	s.loan = loan{u, child.member, child.server}
	conclude()
	if s.loan.connection != nil {
		s.loan = loan{}
		u.slot.Release()
	}
}

// follow hands a request over to a script.
func (s *scriptRun) follow(first script.Step) {
	s.r.enter(local)
	s.r.delegate = s
	s.take(first, buffer.Ref{})
	s.advance()
}

// followUp follows a script whose commands pass a pause, as work that has begun.
func (r *request) followUp(s script.Script, first script.Step, then func()) {
	r.deployment = r.router.view.Deployment
	r.setRunning(r.running || r.lane() != pool.LongWait)
	(&scriptRun{r: r, script: s, then: then}).follow(first)
}

// run returns the script that the request follows, or nil.
func (r *request) run() *scriptRun {
	s, _ := r.delegate.(*scriptRun)
	return s
}

// current returns the command that stands for the request now.
func (r *request) current() *request {
	if s := r.run(); s != nil && len(s.children) > 0 {
		return s.children[0].current()
	}
	return r
}

// take does the part of a step that needs no server. cause is the server's message that led to it, if one did.
func (s *scriptRun) take(step script.Step, cause buffer.Ref) {
	r := s.r
	if step.Reply != nil {
		r.client.writeInstead(step.Reply, cause)
	}
	if step.Close != nil {
		r.client.closeAfterReply(step.Close)
	}
	if step.Limit != 0 {
		r.wakeUp(r.router.loop.Now()+step.Limit, func() {
			s.timedOut = true
			r.current().cancel(byTimeLimit, func(error) {})
		})
	}
	s.next = append(s.next, step.Commands...)
}

// advance starts the commands that are due, and finishes the request if none is
// left. It loops, since a command may end before it has left the proxy.
func (s *scriptRun) advance() {
	if s.starting {
		return
	}
	r := s.r
	s.starting = true
	for !r.panicked {
		if commands := s.next; len(commands) > 0 && !r.client.behind() {
			s.next = nil
			for i, c := range commands {
				s.start(i, c)
			}
		} else if s.dropped && len(s.next)+len(s.children) == 0 {
			s.dropped = false
			s.take(s.script.Abandon(), buffer.Ref{})
		} else {
			break
		}
	}
	s.starting = false
	switch {
	case r.panicked || len(s.next)+len(s.children) > 0:
	case s.last.body != nil:
		r.deliver(s.last)
	case s.then != nil && !r.abandoned:
		r.delegate = nil
		r.enter(local)
		s.then()
	default:
		r.finish()
	}
}

func (s *scriptRun) start(index int, c script.Command) {
	r := s.r
	outlives := c.OutlivesClient || r.outlivesClient
	if r.panicked || r.abandoned && !outlives {
		s.dropped = true
		return
	}
	from := origin{kind: scriptStep, run: s, index: index, server: c.Server, election: c.Election, keepsConnection: c.KeepsConnection}
	if c.AsClient {
		from.kind = translated
	}
	child := r.router.begin(buffer.Borrow(c.Message), r.user, from)
	child.client, child.outlivesClient = r.client, outlives
	if !c.OutlivesClient {
		child.cancelled = r.cancelled
	}
	s.children = append(s.children, child)
	if c.AsClient {
		child.serve()
		return
	}
	child.deployment = r.deployment
	child.history.ChangeStream, child.history.Spent = r.history.ChangeStream, c.SameConnection || !c.Election.IsZero()
	child.history.Commit.Protect(c.Majority)
	child.constraints.Avoid = slices.Clone(c.Avoid)
	if c.Delay != 0 {
		child.wait.retryAt, child.wait.backOffAll = child.arrived+c.Delay, true
	}
	child.work.Traits = r.work.Traits
	if c.Server == "" || r.work.Seeks() {
		child.fresh.Freshness = r.fresh.Freshness
	}
	lent := s.loan
	child.member, child.server, s.loan = lent.member, lent.server, loan{}
	child.launch(lent.connection)
}

// continueWith ends one of the script's commands with a reply.
func (s *scriptRun) continueWith(child *request, reply reply) {
	h := &child.history
	result := script.Result{Index: child.origin.index, Body: reply.body, Cause: reply.cause, MayHaveRun: h.MayHaveRun(), Unanswered: len(h.Unanswered) > 0, Spent: h.Spent,
		Moved: h.Attempts[route.Refused]+h.Attempts[route.NeverWritten] > 0, TimedOut: s.timedOut, Majority: h.Commit.Repeated()}
	if child.server != nil {
		result.Server, result.Election = child.server.Address, child.server.ElectionID
	}
	step := s.script.Continue(result)
	s.r.stats.include(&child.stats, step.Pass)
	s.take(step, reply.message)
	switch {
	case step.Pass:
		s.last = reply
	case step.Error != nil:
		s.r.stats.fail(status.RefusalOf(step.Error.Code))
		s.last.body = step.Error.Document()
	case step.Answer != nil:
		s.last.body = step.Answer
	}
	s.remove(child)
}

// drop ends one of them with no result.
func (s *scriptRun) drop(child *request) {
	s.dropped = true
	s.remove(child)
}

func (s *scriptRun) remove(child *request) {
	s.children = slices.DeleteFunc(s.children, func(other *request) bool { return other == child })
	child.enter(done)
	s.advance()
}

func (s *scriptRun) resume() {
	if len(s.children) > 0 { // one that writes to the client has no siblings
		s.children[0].resume()
	} else {
		s.advance()
	}
}

// abandon gives up the commands that do not outlive the client.
func (s *scriptRun) abandon() {
	starting := s.starting
	s.starting = true
	for _, child := range slices.Clone(s.children) {
		child.abandon()
	}
	s.starting = starting
	s.advance()
}
