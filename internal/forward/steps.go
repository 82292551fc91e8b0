package forward

import (
	"slices"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
	"github.com/mongoroute/mongoroute/internal/route"
)

// steps is the state of a request that takes several commands. It stays in
// stage local, and each command is a request of its own: its child.
type steps struct {
	script     script.Script
	children   []*request       // running
	next       []script.Command // to start once the client has read its replies
	dropped    bool             // a command has ended with no result, so the script is due its Abandon
	then       func()           // takes the request on after the script, unless that has answered it
	connection *upstream        // still lent, for the first command
	timedOut   bool             // the command that is running was cancelled at the script's limit
	starting   bool             // advance is on the stack
	last       reply            // the script's answer, which only lasts until advance returns
}

// follow hands the request over to a script.
func (r *request) follow(s script.Script, first script.Step) {
	r.enter(local)
	r.script = s
	r.take(first, buffer.Ref{})
	r.advance()
}

// take does the part of a step that needs no server. cause is the server's message that led to it, if one did.
func (r *request) take(step script.Step, cause buffer.Ref) {
	if step.Reply != nil {
		r.client.writeInstead(step.Reply, cause)
	}
	if step.Close != nil {
		r.client.closeAfterReply(step.Close)
	}
	if step.Limit != 0 {
		r.wakeUp(r.router.loop.Now()+step.Limit, func() {
			r.timedOut = true
			r.current().cancel(func(error) {})
		})
	}
	r.next = append(r.next, step.Commands...)
}

// advance starts the commands that are due, and finishes the request if none is
// left. It loops, since a command may end before it has left the proxy.
func (r *request) advance() {
	if r.starting {
		return
	}
	r.starting = true
	for !r.panicked {
		if commands := r.next; len(commands) > 0 && !r.client.behind() {
			r.next = nil
			for i, c := range commands {
				r.start(i, c)
			}
		} else if r.dropped && len(r.next)+len(r.children) == 0 {
			r.dropped = false
			r.take(r.script.Abandon(), buffer.Ref{})
		} else {
			break
		}
	}
	switch r.starting = false; {
	case r.panicked || len(r.next)+len(r.children) > 0:
	case r.last.body != nil:
		r.deliver(r.last)
	case r.then != nil && !r.abandoned:
		then := r.then
		r.steps = steps{}
		r.enter(local)
		then()
	default:
		r.finish()
	}
}

func (r *request) start(index int, c script.Command) {
	outlives := c.OutlivesClient || r.outlivesClient
	if r.panicked || r.abandoned && !outlives {
		r.dropped = true
		return
	}
	child := r.router.begin(buffer.Borrow(c.Message), r.user)
	child.client, child.parent, child.index, child.outlivesClient = r.client, r, index, outlives
	child.own, child.cancelled = c.Own, r.cancelled && !c.OutlivesClient
	r.children = append(r.children, child)
	if c.Server == "" && !c.Own {
		child.serve()
		return
	}
	child.deployment, child.longWait, child.history.ChangeStream = r.deployment, r.longWait, r.history.ChangeStream
	if child.txn = r.txn; r.cursor != nil && c.Server == "" {
		child.fresh.Freshness = r.fresh.Freshness
	}
	child.election, child.history.Spent = c.Election, !c.Election.IsZero()
	if c.SameConnection {
		child.runOnConnectionOf(r)
	} else {
		child.runOn(c.Server)
	}
}

func (r *request) runOnConnectionOf(parent *request) {
	u := parent.connection
	r.member, r.server, r.history.Spent, parent.connection = parent.member, parent.server, true, nil
	if err := r.parse(); err != nil || u.closed {
		r.fail(command.HostUnreachable, "its connection has been closed")
	} else {
		r.send(u)
	}
}

// continueWith ends a command of the request's script with a reply.
func (r *request) continueWith(child *request, reply reply) {
	result := script.Result{Index: child.index, Body: reply.body, MayHaveRun: child.history.MayHaveRun(), Spent: child.history.Spent,
		Moved: child.history.Attempts[route.Refused]+child.history.Attempts[route.NeverWritten] > 0, TimedOut: r.timedOut, Majority: child.atMajority || child.repeats > 0}
	if child.server != nil {
		result.Server, result.Election = child.server.Address, child.server.ElectionID
	}
	step := r.script.Continue(result)
	r.stats.include(&child.stats, step.Pass)
	switch r.take(step, reply.message); {
	case step.Pass:
		r.last = reply
	case step.Error != nil:
		r.failedFor(status.RefusalOf(step.Error.Code))
		r.last.body = step.Error.Document()
	case step.Answer != nil:
		r.last.body = step.Answer
	}
	r.remove(child)
}

func (r *request) remove(child *request) {
	r.children = slices.DeleteFunc(r.children, func(other *request) bool { return other == child })
	child.enter(done)
	r.advance()
}

// abandonScript gives up the commands that do not outlive the client.
func (r *request) abandonScript() {
	starting := r.starting
	r.starting = true
	for _, child := range slices.Clone(r.children) {
		child.abandon()
	}
	r.starting = starting
	r.advance()
}
