package forward

import (
	"time"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/list"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/pool"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/shape"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/internal/session"
	"github.com/mongoroute/mongoroute/sdam"
)

// request is one command, from receive to finish. After finish it is reused, so
// a call that can finish it must be the last thing that its caller does with it.
type request struct {
	// What was asked, and by whom.
	router         *Router
	origin         origin
	client         *client // nil for housekeeping
	user           *cluster.User
	serial         uint64     // the id that an operator sees
	id             int32      // upstream, for every attempt
	message        buffer.Ref // empty once it has been shed
	cmd            command.Request
	shape          *shape.Shape // nil unless it is a client's, and for a server
	arrived        time.Duration
	outlivesClient bool // it goes on when its client leaves

	// Where it stands. Only enter changes the stage.
	stage     stage
	node      list.Node[*request] // in the list of its stage, if that has one
	listed    list.Node[*request] // in Router.listed if it has a shape, or in Router.housekeeping
	waiter    pool.Waiter
	wait      wait
	delegate  delegate // has taken it over, or is nil
	running   bool     // a pause waits for it
	abandoned bool     // nobody waits for its reply
	cancelled cancellation
	panicked  bool // it is not reused, since a callback may still hold it

	// What its attempts so far have fixed.
	history     route.History
	constraints route.Constraints
	pinned      string              // the only server that may get it, if not empty
	deployment  *cluster.Deployment // once sent or pinned, the only one that may get it
	unanswered  bool                // a server may yet run one, or a command of its script. Unlike the history, this outlasts startOver

	// The latest attempt.
	member   *member
	server   *sdam.Server // member's description when it was chosen
	upstream *upstream    // while sent or streaming
	sentAt   time.Duration
	askedAt  time.Duration // since when the next reply is the server's to send; 0 while the client is behind
	pieces   *pieces       // nil unless the client has part of a reply

	// The features, each with its own state.
	work   session.Work
	turns  turns
	rules  ruling
	fresh  freshRead
	number numbering
	wrap   wrapping
	merge  merging
	stats  statistics
}

// A delegate answers a request in the proxy, or through commands of its own. The request stays in stage local meanwhile.
type delegate interface {
	// resume goes on after the client has taken a backlog.
	resume()
	// abandon follows the client's leaving.
	abandon()
}

// begin makes a request of a message, which is still to be parsed.
func (rt *Router) begin(message buffer.Ref, as *cluster.User, from origin) *request {
	r := rt.newRequest()
	r.router, r.stage, r.user, r.origin, r.node.Value, r.listed.Value = rt, local, as, from, r, r
	r.turns.r, r.rules.r, r.fresh.r, r.number.r, r.wrap.r, r.merge.r, r.stats.r = r, r, r, r, r, r, r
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
	r.work.Begin(&r.router.sessions, session.Request{Client: r.sender(), Serial: r.serial, Arrived: r.arrived,
		Command: &r.cmd, Message: &r.message.B, History: &r.history, FromClient: r.origin.isClients() && !r.client.mustLogIn()})
	return nil
}

func (r *request) sender() session.Client {
	sender := session.Client{User: r.user, Owner: r.user.Owner}
	if c := r.client; c != nil {
		sender.Metadata, sender.Peer = c.metadata, c.peer
	}
	return sender
}
