package forward

import (
	"errors"
	"io"
	"net/netip"
	"syscall"
	"unique"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/list"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/hello"
	"github.com/mongoroute/mongoroute/internal/protocol/legacy"
	"github.com/mongoroute/mongoroute/opmsg"
)

// client is one client connection. It has one request at a time, which keeps
// its requests in order. It is kept small: most clients are idle.
type client struct {
	conn     transport.Conn
	router   *Router
	listener *cluster.Listener
	user     *cluster.User
	request  *request                    // nil between requests
	legacy   *legacy.Session             // nil unless an old opcode is being served or has left state
	outbox   *outbox                     // nil unless a reply is being compressed
	login    *login                      // nil unless it is logging in, or has to
	metadata unique.Handle[hello.Client] // from its first hello that had any
	node     list.Node[*client]
	peer     netip.AddrPort // zero on a Unix socket
	// certificate is nil unless it has proved one that it may log in with.
	certificate *auth.Certificate

	id          int32
	replyTo     int32       // the responseTo of the next reply
	compression compression // of the last message
	password    uint16      // which of its user's passwords it logged in with
	offered     uint8       // a bit for each compressor that it may use

	private, local bool // as in Arrival
	inflating      bool // a compressed message waits for memory, or is being inflated
	gone           bool // it has hung up; what it sent without waiting may remain
	closing        bool // once it has its last reply
	pipelined      bool // it did not wait for its last request
	recentlyActive bool // it has sent a message since Loop.Drain last looked
	loadBalanced   bool // its hello said so
	predatesLabels bool // its hello says so
	hasPinnedWork  bool // see notePinning
	sentShutdown   bool // see hearsOfShutdownBy
}

var noMetadata = unique.Make(hello.Client{})

// Arrival is how a client has come.
type Arrival struct {
	Peer        netip.AddrPort
	Certificate *auth.Certificate
	Private     bool // nobody on a network can read what it sends
	Local       bool // a server in the proxy's place would give it the localhost exception
}

// Serve takes on a client that has been counted in the instance's Clients.
func (rt *Router) Serve(conn transport.Conn, l *cluster.Listener, a Arrival) transport.Handler {
	c := &client{conn: conn, router: rt, listener: l, user: rt.cluster.Anonymous, metadata: noMetadata, recentlyActive: true,
		peer: a.Peer, certificate: a.Certificate, private: a.Private, local: a.Local}
	c.id, c.node.Value = rt.instance.Clients.NextID(), c
	rt.clients.PushBack(&c.node)
	if c.mustLogIn() {
		c.awaitLogin()
	}
	return c
}

// HungUp reports whether cause is only the peer's leaving, which is not worth a log line.
func HungUp(cause error) bool {
	return errors.Is(cause, io.EOF) || errors.Is(cause, syscall.ECONNRESET) || errors.Is(cause, io.ErrUnexpectedEOF)
}

func (c *client) log() *zap.Logger {
	return c.listener.Log.With(zap.String("client", cluster.AddressOf(c.peer)))
}

// checkPeer notes that the client has hung up, even if its loop has not seen that yet.
func (c *client) checkPeer() { c.gone = c.gone || c.conn.PeerGone() }

// behind reports whether some of what was written to the client has yet to leave. Drained follows.
func (c *client) behind() bool { return c.outbox != nil || c.conn.Backlogged() }

func (c *client) idle() bool { return c.request == nil && !c.inflating && !c.behind() }

// draining reports whether the client should look for another address.
func (c *client) draining() bool { return c.router.view.Draining || c.listener.Removed.Load() }

// closable reports whether closing the client would break nothing that is under way.
func (c *client) closable() bool { return c.idle() && !c.hasPinnedWork }

func (c *client) requestEnded() {
	c.request = nil
	if c.legacy != nil && c.legacy.Idle() {
		c.legacy = nil
	}
	c.proceed()
}

// proceed goes on to whatever follows a request, once its reply has been taken.
func (c *client) proceed() {
	switch {
	case c.behind() || c.inflating:
	case c.closing:
		c.conn.Close()
	default:
		c.conn.Resume()
		if (c.router.closingIdle || c.listener.ClosingIdle.Load()) && c.closable() {
			c.conn.Close()
		}
	}
}

func (c *client) Drained() {
	defer c.contain()
	switch {
	case c.behind():
	case c.request != nil:
		c.request.resume()
	default:
		c.proceed()
	}
}

// Refuse tells the client why its message is not read to the end.
func (c *client) Refuse(header opmsg.Header, cause error) {
	c.conn.Send(buffer.Borrow(command.Errorf(command.ProtocolError, "%v", cause).ReplyTo(header)))
}

func (c *client) Ended(cause error) {
	defer c.contain()
	if !HungUp(cause) {
		c.log().Warn("closing a client", zap.Error(cause))
	}
	c.gone = true
	if c.request != nil {
		c.request.abandon()
	} else {
		c.proceed()
	}
}

// closeAfterReply has the client closed, by proceed, once it has its last reply.
func (c *client) closeAfterReply(cause error) {
	c.log().Warn("closing a client", zap.Error(cause))
	c.closing = true
}

func (c *client) Closed() {
	c.node.Remove()
	c.router.instance.Clients.Leave(c.peer.Addr())
	c.setUser(c.router.cluster.Anonymous)
	c.gone = true
	if c.request != nil {
		c.request.abandon()
	}
}
