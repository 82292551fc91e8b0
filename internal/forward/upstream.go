package forward

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/panics"
	"github.com/mongoroute/mongoroute/internal/pool"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/sdam"
)

var (
	errUnasked   = errors.New("the server sent a reply that was not asked for")
	errStaleKey  = fmt.Errorf("%w: no client has logged in with the new password yet", auth.ErrRejected)
	errLoggedOut = errors.New("the server has logged the connection out")
)

// upstream is a connection to a server: a pool's Link and a socket's Handler.
type upstream struct {
	member     *cluster.Member
	router     *Router
	slot       *pool.Conn
	user       *cluster.User
	conn       transport.Conn // nil until connected
	cancelDial context.CancelFunc
	identity   command.Connection
	process    route.Process
	credential auth.Credential // nil with no login
	// demandsLogin says that it has none, and that its server has access control.
	demandsLogin bool
	closed       bool
	compression  compression
	compressing  bool // the request is being compressed
	inflating    bool // a compressed reply waits for memory, or is being inflated

	request *request // whose reply is outstanding
	expect  int32    // the responseTo of that reply
}

// Dial starts to connect a place in the member's pool.
func (rt *Router) Dial(m *cluster.Member, slot *pool.Conn) pool.Link {
	d, u := m.Deployment, &upstream{member: m, router: rt, slot: slot, user: slot.User().(*cluster.User)}
	u.identity.Name = command.ConnectionPrefix + rand.Text()
	var ctx context.Context
	ctx, u.cancelDial = context.WithCancel(d.Ctx)
	if u.user.KeyIsStale() {
		rt.loop.Post(func() { u.dialFailed(errStaleKey) })
		return u
	}
	u.credential = d.CredentialOf(u.user)
	d.Network.Connect(ctx, cluster.Dial{Loop: rt.loop, Address: m.Address, Name: u.identity.Name, Credential: u.credential, Account: u.user.Account,
		Generation: slot.Generation, AsksAccess: u.asksAccess(), Connected: u.connected, Failed: u.dialFailed})
	return u
}

// asksAccess reports whether a client that has not logged in may be served on such a connection.
func (u *upstream) asksAccess() bool {
	return u.credential == nil && !u.router.view.Config.Auth.ClientsLogIn()
}

func (u *upstream) connected(conn transport.Conn, g cluster.Greeting) transport.Handler {
	options, hello := u.member.Deployment.Options, g.Hello
	if u.asksAccess() {
		u.demandsLogin = g.DemandsLogin
		u.member.Access.Store(&cluster.Access{Generation: u.slot.Generation, DemandsLogin: g.DemandsLogin})
	}
	u.conn, u.compression = conn, negotiateCompression(options.Compressors, wire.Compressors(hello), options.ZlibLevel)
	u.identity.Learn(hello)
	server := sdam.ParseHello(u.member.Address, hello)
	u.process = route.ProcessOf(&server)
	u.member.Progress.Reconnect(reads.PointsOf(&server))
	u.cancelDial()
	u.router.adoptLatest() // the handshake may have shown that the server has another role
	u.router.noteHandshake(u.member)
	if u.closed {
		conn.Close()
	} else {
		u.slot.Connected()
	}
	return u
}

func (u *upstream) dialFailed(cause error) {
	u.cancelDial()
	if u.closed {
		return
	}
	u.closed = true
	rt, rejected := u.router, errors.Is(cause, auth.ErrRejected)
	if errors.Is(cause, errStaleKey) || rejected && u.credential != u.member.Deployment.CredentialOf(u.user) {
		u.slot.DialFailed(errStaleKey)
		return
	}
	rt.cluster.Log.Warn("cannot connect to a server", zap.String("server", u.member.Address), zap.Error(cause))
	switch {
	case rejected && u.user.Account != nil:
		rt.cluster.Directory.Recheck(rt.index, u.user)
	case rejected && (u.user == rt.cluster.Anonymous || u.user == rt.cluster.Directory.ProxyUser()):
		rt.cluster.TryAgain()
	}
	rt.adoptLatest()
	u.slot.DialFailed(cause)
}

func (u *upstream) Message(message buffer.Ref) {
	r := u.request
	if r == nil {
		u.Close(errUnasked)
		return
	}
	header, _ := opmsg.ParseHeader(message.B)
	if header.OpCode == opmsg.OpCompressed && !u.compressing {
		u.inflate(message)
		return
	}
	var reply command.Reply
	if err := u.parse(&reply, header, message.B); err != nil {
		u.Ended(err)
		return
	}
	r.member.quietSweeps = 0
	r.member.replies++
	r.member.fastest = earliest(r.member.fastest, u.router.loop.Now()-r.sentAt)
	if reply.LoggedOut() && u.credential != nil {
		u.loggedOut()
		return
	}
	rt := u.router // the connection may have another afterwards
	r.contain(func() { r.handleReply(message, &reply) })
	u.reclaim()
	rt.sendDue()
}

// reclaim closes a connection that a panic has left lent with no request.
func (u *upstream) reclaim() {
	if u.request == nil && u.slot.Lent() {
		u.Close(panics.Err)
	}
}

func (u *upstream) parse(reply *command.Reply, header opmsg.Header, message []byte) error {
	if header.ResponseTo != u.expect || u.compressing {
		return errUnasked
	}
	u.expect = header.RequestID
	if err := reply.Parse(message); err != nil {
		return fmt.Errorf("the server's reply is damaged: %w", err)
	}
	if reply.Streams() && (!u.request.cmd.MayStream() || u.request.cmd.Unacknowledged() || u.request.origin.kind == housekeeping) {
		return errUnasked
	}
	return nil
}

// loggedOut replaces a connection whose user the server has dropped. A new one
// logs in again, or shows that the user is revoked.
func (u *upstream) loggedOut() {
	r := u.detachRequest()
	u.Close(errLoggedOut)
	if u.user.Account != nil {
		u.router.cluster.Directory.LoggedOut(u.router.index, u.user)
	}
	r.contain(func() { r.handleFailure(route.NeverWritten, errLoggedOut) })
}

func (u *upstream) Drained() {}

// Ended tells discovery of a connection that broke under a request, and only then decides.
func (u *upstream) Ended(cause error) {
	r := u.detachRequest()
	u.Close(cause)
	if r == nil {
		return
	}
	if u.process.Mongos || !errors.Is(cause, transport.ErrCutOff) { // a mongod that has begun to answer has done its work
		r.noteUnanswered(u)
	}
	r.contain(func() {
		if !errors.Is(cause, panics.Err) {
			u.report(sdam.AppError{Err: cause})
		}
		if !r.panicked { // through a sibling that the new view has run
			r.handleFailure(route.Unknown, fmt.Errorf("lost the connection to %s: %w", u.member.Address, cause))
		}
	})
}

// report tells discovery of an error, and adopts the result. That runs other requests.
func (u *upstream) report(e sdam.AppError) {
	e.Address, e.Generation, e.Phase = u.member.Address, u.slot.Generation, sdam.Established
	u.member.Deployment.Topology.ReportError(e)
	u.router.adoptLatest()
}

// interrupt closes a connection in use, for a reason that is no news to discovery.
func (u *upstream) interrupt(cause error) {
	r := u.detachRequest()
	u.Close(cause)
	r.noteUnanswered(u)
	r.contain(func() {
		r.handleFailure(route.Unknown, fmt.Errorf("closed the connection to %s: %w", u.member.Address, cause))
	})
}

func (u *upstream) detachRequest() *request {
	r := u.request
	if r != nil {
		r.enter(local)
	}
	return r
}

func (u *upstream) Close(cause error) {
	if u.closed {
		return
	}
	u.closed = true
	u.cancelDial()
	u.slot.Discard()
	if u.conn != nil {
		u.router.cluster.Log.Debug("closed a server connection", zap.String("server", u.member.Address), zap.Error(cause))
		u.conn.Close()
	}
}

func (u *upstream) Closed() {}

func (u *upstream) Detach() error { return u.conn.Detach() }

func (u *upstream) Attach(loop int) {
	u.router = u.router.cluster.Routers[loop].(*Router)
	u.conn.Attach(u.router.loop)
}

// writing reports whether some of the request has yet to leave.
func (u *upstream) writing() bool { return u.compressing || u.conn.Backlogged() }
