package forward

import (
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/list"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/pool"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/shape"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/sdam"
)

// request is one command, from receive to finish. After finish it is reused, so
// a call that can finish it must be the last thing that its caller does with it.
type request struct {
	router    *Router
	stage     stage // only enter changes it
	abandoned bool  // nobody waits for its reply
	cancelled bool  // by an operator
	panicked  bool  // it is not reused, since a callback may still hold it

	input
	routing
	wait
	attempt
	turns turns
	protection
	fresh freshness
	steps
	stats stats
}

// input is what was asked, and by whom. It is fixed once the request is admitted.
type input struct {
	user     *cluster.User
	client   *client            // nil for the proxy's own requests
	callback func(reply []byte) // for those
	parent   *request           // whose script runs this command, or nil
	index    int                // in the parent's step

	serial         uint64       // the id that an operator sees
	shape          *shape.Shape // nil unless it is a client's, and for a server
	own            bool         // it is a step that the proxy has added to a client's request
	id             int32        // upstream, for every attempt
	message        buffer.Ref   // empty once it has been shed
	cmd            command.Request
	arrived        time.Duration
	outlivesClient bool          // it goes on when its client leaves
	election       bson.ObjectID // unless zero, the only one in which it may be sent
	ahead          bool          // it is the proxy's own, and others wait for it
	fixedServer    bool          // it was made for one server, and never moves
}

// routing is the plan: what the attempts so far have fixed.
type routing struct {
	history       route.History
	constraints   route.Constraints
	pinned        string              // the only server that may get it, if not empty
	deployment    *cluster.Deployment // once sent or pinned, the only one that may get it
	number        command.Number      // the proxy's own, if history.OwnNumber
	numberRefused bool                // by a server, so it gets no other
	versioned     bool                // it is the proxy's own, and a server has asked for its apiVersion
	serverCursor  int64               // the id of a getMore's cursor on its server, if that is not the client's
	longWait      bool                // the server may take its time by design
	busyCursor    bool                // but its cursor has had data lately
	cursorWrites  bool                // it is a getMore that may run a $out or a $merge
	seeksCursor   bool                // it is a getMore whose cursor has no pin
	maxTime       time.Duration       // what a rule leaves of its time at a server: 0 if none, negative once spent
	running       bool                // a pause waits for it
	lastError     error               // of the last failed attempt
}

// wait is a request's time in the proxy.
type wait struct {
	node   list.Node[*request] // in Router.held, Router.sent, a catchUp, or while local in Router.awaiting
	listed list.Node[*request] // in Router.listed if it has a shape, or in Router.own
	waiter pool.Waiter
	timer  transport.Timer // ends with the stage
	wakeAt time.Duration   // of timer

	selectionDeadline time.Duration // when to stop looking for a server; 0 until the search begins
	retryAt           time.Duration // until then, no server in constraints.Avoid is tried
	backOffAll        bool          // and no other either
	waited            bool          // time has passed since it arrived
	waitedForServer   bool          // and not only for a free connection

	hello     *helloWait // nil unless it is a hello
	lookingUp bool       // the directory will call it back
}

// attempt is the latest try at a server.
type attempt struct {
	member     *member
	server     *sdam.Server // member's description when it was chosen
	upstream   *upstream    // while sent or streaming
	atMajority bool         // it is a commit whose write concern the proxy has raised
	pieces     *pieces      // nil unless the client has part of a reply

	sentAt  time.Duration
	askedAt time.Duration // since when the next reply is the server's to send; 0 while the client is behind
}

// begin makes a request of a message, which is still to be parsed.
func (rt *Router) begin(message buffer.Ref, as *cluster.User) *request {
	r := rt.newRequest()
	r.router, r.stage, r.user, r.node.Value = rt, local, as, r
	r.id, r.arrived = rt.messageID(), rt.loop.Now()
	rt.lastSerial += uint64(len(rt.instance.Loops))
	r.serial = rt.lastSerial
	r.message = rt.instance.Buffers.Keep(message)
	return r
}

func (r *request) parse() *command.Error {
	if err := r.cmd.Parse(r.message.B); err != nil {
		return err
	}
	r.message.B = r.cmd.Normalize(r.message.B, r.id)
	r.history.Class = route.Classify(&r.cmd)
	return nil
}

// Call runs one of the proxy's own commands.
func (rt *Router) Call(as *cluster.User, body []byte, server string, callback func(reply []byte)) {
	r := rt.beginOwn(as, body, callback)
	r.contain(func() { r.runOn(server) })
}

// callAhead is Call for a command that must not queue behind clients' work.
func (rt *Router) callAhead(as *cluster.User, body []byte, server string, callback func(reply []byte)) {
	r := rt.beginOwn(as, body, callback)
	r.ahead = true
	rt.probes++
	r.contain(func() { r.runOn(server) })
}

func (rt *Router) beginOwn(as *cluster.User, body []byte, callback func(reply []byte)) *request {
	r := rt.begin(buffer.Borrow(opmsg.AppendMsg(nil, 0, 0, 0, body)), as)
	r.callback, r.listed.Value = rt.guarded(callback), r
	rt.own.PushBack(&r.listed)
	return r
}

// runOn starts a command that the proxy has made, on the given server if there is one.
func (r *request) runOn(server string) {
	if r.fixedServer = server != ""; r.fixedServer {
		r.pin(server)
	}
	if err := r.parse(); err != nil {
		r.reject(err)
	} else if r.cancelled {
		r.rejectCancelled()
	} else {
		r.guard()
		r.plan()
	}
}

func (r *request) pin(server string) {
	r.pinned = server
	if r.deployment == nil {
		r.deployment = r.router.view.Deployment
	}
}

// now spares a request that has not waited a look at the clock.
func (r *request) now() time.Duration {
	if r.waited {
		return r.router.loop.Now()
	}
	return r.arrived
}

// wakeUp makes task the request's one timer.
func (r *request) wakeUp(at time.Duration, task func()) {
	r.stopTimer()
	loop := r.router.loop
	r.timer, r.wakeAt = loop.After(at-loop.Now(), func() { r.contain(task) }), at
}

func (r *request) stopTimer() {
	if r.timer != nil {
		r.timer.Stop()
		r.timer, r.wakeAt = nil, 0
	}
}
