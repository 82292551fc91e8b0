package forward

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/opmsg"
)

// lineTime bounds the life of a line, which no monitor watches.
const lineTime = 30 * time.Second

var errLineTimeout = errors.New("it did not answer in time")

// line is a connection outside the pools, to a member that the view no longer leads to.
// It opens at its first command, and runs one at a time. Ended closes it.
type line struct {
	router *Router
	member *cluster.Member
	user   *cluster.User

	conn       transport.Conn // nil until connected
	cancelDial context.CancelFunc
	timer      transport.Timer
	failure    error // once set, the answer to every command
	versioned  bool  // the server has asked for an apiVersion

	body []byte
	then func(reply []byte) // nil unless body awaits its reply
}

func (l *line) call(body []byte, then func(reply []byte)) {
	l.body, l.then = body, then
	switch {
	case l.failure != nil:
		l.Ended(l.failure)
	case l.conn == nil:
		l.open()
	default:
		l.send()
	}
}

func (l *line) open() {
	rt, d := l.router, l.member.Deployment
	credential := d.CredentialOf(l.user)
	if d.SameServers(rt.view.Deployment) { // the new URI may have a new password
		credential = rt.view.Deployment.CredentialOf(l.user)
	}
	var ctx context.Context
	ctx, l.cancelDial = context.WithCancel(rt.cluster.Ctx) // the deployment's own ends with its last request
	l.timer = transport.AfterAwake(rt.loop, lineTime, func() { l.Ended(errLineTimeout) })
	d.Network.Connect(ctx, cluster.Dial{Loop: rt.loop, Address: l.member.Address, Credential: credential, Connected: l.connected, Failed: l.Ended})
}

func (l *line) connected(conn transport.Conn, _ cluster.Greeting) transport.Handler {
	l.conn = conn
	l.router.loop.Post(func() {
		if l.failure != nil {
			conn.Close()
		} else {
			l.send()
		}
	})
	return l
}

func (l *line) send() {
	body := l.body
	if l.versioned {
		body = bsoncore.BuildDocument(nil, body[4:len(body)-1], wire.APIVersion)
	}
	l.conn.Send(buffer.Borrow(opmsg.AppendMsg(nil, l.router.messageID(), 0, 0, body)))
}

func (l *line) Message(message buffer.Ref) {
	var reply command.Reply
	err := reply.Parse(message.B)
	switch {
	case err != nil || l.then == nil:
		l.Ended(cmp.Or(err, errUnasked))
	case reply.Code == wire.APIVersionRequired && !l.versioned:
		l.versioned = true
		l.send()
	default:
		l.answer(reply.Body)
	}
}

func (l *line) answer(reply []byte) {
	then := l.then
	l.then = nil
	if then != nil {
		then(reply)
	}
}

func (l *line) Ended(cause error) {
	if l.failure == nil {
		l.failure = cause
		l.cancelDial()
		l.timer.Stop()
		if l.conn != nil {
			l.conn.Close()
		}
	}
	l.answer(command.Errorf(command.HostUnreachable, "cannot ask %s: %v", l.member.Address, l.failure).Document())
}

func (l *line) Drained() {}

func (l *line) Closed() {}
