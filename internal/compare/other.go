package compare

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/internal/netio/dial"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// AppName is that of the connections to the other cluster, unless its URI has one.
const AppName = "mongoroute compare"

// other is the cluster that is compared with.
type other struct {
	options  *uri.Options
	topology atomic.Pointer[sdam.Topology] // nil until its URI has been resolved
	fault    atomic.Pointer[error]         // of the latest attempt to connect, or nil
}

func (o *other) watch(ctx context.Context) {
	for ctx.Err() == nil {
		settings, err := dial.Topology(ctx, o.options)
		var t *sdam.Topology
		if err == nil {
			t, err = sdam.New(settings)
		}
		if err == nil {
			t.Start()
			o.fault.Store(nil)
			o.topology.Store(t)
			context.AfterFunc(ctx, t.Close)
			return
		}
		o.fault.Store(&err)
		select {
		case <-time.After(timeLimit):
		case <-ctx.Done():
		}
	}
}

// problem says why nothing can be compared now, or is empty.
func (o *other) problem() string {
	if t := o.topology.Load(); t != nil && route.ForLogin(t.Description(), false) == nil {
		return "the other cluster has no server to ask: " + t.Description().String()
	}
	if err := o.fault.Load(); err != nil {
		return "cannot connect to the other cluster: " + (*err).Error()
	}
	return ""
}

// connection is one worker's.
type connection struct {
	other     *other
	conn      *wire.Conn // nil until it is needed
	roundTrip time.Duration
	notBefore time.Time // of the next attempt to connect
}

// startPause is between two looks at whether the topology has been started.
const startPause = 20 * time.Millisecond

var errNoServer = errors.New("no server is known")

// run is a Runner.
func (c *connection) run(ctx context.Context, body []byte) (reply []byte, took time.Duration, err error) {
	if c.conn == nil {
		if err := c.open(ctx); err != nil {
			return nil, 0, err
		}
	}
	began := time.Now()
	reply, err = c.conn.Command(ctx, body)
	if parsed := command.ReplyOf(reply); err != nil || parsed.ChangesState() || parsed.LoggedOut() {
		c.close()
	}
	return reply, max(time.Since(began)-c.roundTrip, 0), err
}

func (c *connection) open(ctx context.Context) error {
	o, t := c.other, c.other.topology.Load()
	for t == nil && o.fault.Load() == nil && ctx.Err() == nil {
		time.Sleep(startPause)
		t = o.topology.Load()
	}
	if t == nil || time.Now().Before(c.notBefore) {
		return errNoServer
	}
	server := awaitServer(ctx, t)
	if server == nil {
		return errNoServer
	}
	socket, err := dial.Server(ctx, o.options, server.Address)
	if err == nil {
		c.conn, c.roundTrip = wire.NewConn(socket), server.RTT
		err = c.logIn(ctx)
	}
	if err != nil {
		c.close()
		c.notBefore = time.Now().Add(time.Second)
		o.fault.Store(&err)
		t.RequestCheck()
		return errNoServer
	}
	o.fault.Store(nil)
	return nil
}

// awaitServer waits only for servers that have yet to answer or fail.
func awaitServer(ctx context.Context, t *sdam.Topology) *sdam.Server {
	for {
		d, changed := t.Watch()
		unchecked := slices.ContainsFunc(d.Servers, func(s sdam.Server) bool { return !s.Type.Known() && s.Err == nil })
		if server := route.ForLogin(d, unchecked); server != nil || !unchecked {
			return server
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

func (c *connection) logIn(ctx context.Context) error {
	options := c.other.options
	account := auth.FromURI(options)
	var fields []bsoncore.Element
	if account != nil {
		fields = account.HelloFields()
	}
	hello, err := c.conn.Command(ctx, wire.Handshake(cmp.Or(options.AppName, AppName), fields...))
	if err != nil || account == nil {
		return err
	}
	return auth.LogIn(ctx, c.conn, account, hello)
}

func (c *connection) close() {
	if c.conn != nil {
		_ = c.conn.Close()
		c.conn = nil
	}
}
