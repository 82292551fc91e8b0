package forward

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/opmsg"
)

// originKind says who has made a request.
type originKind uint8

const (
	fromClient   originKind = iota
	translated              // from a client's old opcode. It is checked, routed and counted as if the client had sent it
	scriptStep              // the proxy's means to the end of a client's request
	housekeeping            // no client waits for it
)

// origin is where a request comes from, and where its reply goes.
type origin struct {
	kind originKind

	// For a translated command or a step.
	run             *scriptRun
	index           int  // in the script's step
	keepsConnection bool // for the next step

	// For housekeeping.
	callback  func(reply []byte)
	written   func() // unless nil, it is called whenever the command goes to a server
	batch     *batch // unless nil, the command stands for its requests
	urgent    bool   // clients' requests wait for it, so it does not queue behind them
	versioned bool   // a server has asked for its apiVersion

	// For the proxy's own commands.
	server   string        // unless empty, the only one that may get it
	election bson.ObjectID // unless zero, the only one of that server's in which it may be sent
}

func (o *origin) isClients() bool { return o.kind <= translated }

func (o *origin) noteWritten() {
	if o.written != nil {
		o.written()
	}
}

// parent returns the request whose script has made this one, or nil.
func (o *origin) parent() *request {
	if o.run == nil {
		return nil
	}
	return o.run.r
}

// Call runs one of the proxy's own commands.
func (rt *Router) Call(as *cluster.User, body []byte, server string, callback func(reply []byte)) {
	rt.keepHouse(as, body, origin{kind: housekeeping, server: server, callback: rt.guarded(callback)})
}

// CallWhile is Call for a command that is given up when ctx ends.
func (rt *Router) CallWhile(ctx context.Context, as *cluster.User, body []byte, server string, callback func(reply []byte)) {
	serial := rt.keepHouse(as, body, origin{kind: housekeeping, server: server, callback: rt.guarded(callback)})
	giveUp := func(r *request) {
		if r.serial == serial {
			r.contain(r.abandon)
		}
	}
	context.AfterFunc(ctx, func() { rt.loop.Post(func() { rt.housekeeping.Each(giveUp) }) })
}

// callUrgently is Call for a command that clients' requests wait for.
func (rt *Router) callUrgently(as *cluster.User, body []byte, server string, written func(), callback func(reply []byte)) {
	rt.urgent++
	rt.keepHouse(as, body, origin{kind: housekeeping, server: server, callback: rt.guarded(callback), written: written, urgent: true})
}

func (rt *Router) keepHouse(as *cluster.User, body []byte, from origin) (serial uint64) {
	r := rt.begin(buffer.Borrow(opmsg.AppendMsg(nil, 0, 0, 0, body)), as, from)
	serial = r.serial // r may be reused once it has been launched
	rt.housekeeping.PushBack(&r.listed)
	r.contain(func() { r.launch(nil) })
	return serial
}

// launch starts a command that the proxy has made, on a connection that is lent already unless that is nil.
func (r *request) launch(on *upstream) {
	if r.origin.server != "" {
		r.pin(r.origin.server)
	}
	err := r.parse()
	if r.origin.batch != nil { // its maxTimeMS is for the server alone, and no deadline
		r.cmd.MaxTime = 0
	}
	switch {
	case err != nil:
		r.reject(err)
	case r.cancelled != notCancelled:
		r.rejectCancelled()
	case on == nil:
		r.fresh.guard()
		r.plan()
	case on.closed:
		r.fail(command.HostUnreachable, "its connection has been closed")
	default:
		r.send(on)
	}
}
