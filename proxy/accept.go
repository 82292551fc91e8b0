package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/awake"
	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/forward"
	"github.com/mongoroute/mongoroute/internal/netio/proxyproto"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/openfiles"
	"github.com/mongoroute/mongoroute/internal/panics"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/opmsg"
)

const (
	acceptPause = 20 * time.Millisecond
	// A client that is turned away is told why if it speaks within refusalWait,
	// and if fewer than maxRefusals others are being told.
	refusalWait = time.Second
	maxRefusals = openfiles.MaxRefusals
)

var errHandshakeTimeout = errors.New("the handshake did not finish within limits.handshakeTimeout")

// arrival is a socket on its way from accept to a loop.
type arrival struct {
	*listener
	settings *config.Listener
	limits   *config.Limits
	conn     net.Conn
	forward.Arrival
}

func (s *socket) accept() {
	for turn := 0; ; turn++ {
		conn, err := s.bound.Accept()
		switch l := s.serves.Load(); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			l.Log.Warn("cannot accept a client", zap.Error(err))
			time.Sleep(acceptPause)
		default:
			l.admit(conn, turn%len(l.proxy.loops))
		}
	}
}

func (l *listener) admit(conn net.Conn, loop int) {
	p := l.proxy
	a := &arrival{listener: l, settings: l.Config.Load(), limits: &p.instance.Config.Load().Limits, conn: conn}
	if tcp, ok := conn.RemoteAddr().(*net.TCPAddr); ok {
		a.setPeer(tcp.AddrPort())
	}
	if err := p.instance.Clients.Enter(a.limits.MaxClients, p.descriptorsFor(a)); err != nil {
		a.refuse(err, a.prepare)
		return
	}
	// The address is counted before the handshake, or one address could stall in every place.
	// Behind a balancer it is still to come.
	late, from := a.fromBalancer(), a.Peer.Addr()
	a.Private = a.settings.TLS != nil || !late && (!from.IsValid() || from.IsLoopback())
	a.Local = !late && (!from.IsValid() || from == netip.IPv6Loopback() || from == netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	if !late && !a.identify(a.prepare) {
		return
	}
	p.instance.Background.Go(func() { // so that accepting waits for no peer and no loop
		var ready bool
		if late {
			ready = a.prepared(netip.Addr{}) && a.identify(func(time.Duration) error { return nil })
		} else {
			ready = a.settings.TLS == nil || a.prepared(a.Peer.Addr())
		}
		if ready {
			a.enroll(loop)
		}
	})
}

// identify counts the client toward its address, or else gives up its place and turns it away.
func (a *arrival) identify(prepare func(time.Duration) error) bool {
	err := a.proxy.instance.Clients.Identify(a.Peer.Addr(), a.limits.MaxClientsPerAddress)
	if err != nil {
		a.proxy.instance.Clients.Leave(netip.Addr{})
		a.refuse(err, prepare)
	}
	return err == nil
}

// prepared is prepare for a client that has a place, and counts toward the given address if that is valid.
func (a *arrival) prepared(counted netip.Addr) bool {
	err := a.prepare(a.limits.HandshakeTimeout)
	if err == nil {
		return true
	}
	a.proxy.instance.Clients.Leave(counted)
	if !forward.HungUp(err) && a.proxy.instance.Ctx.Err() == nil {
		a.Log.Warn("closing a client", zap.String("client", cluster.AddressOf(a.Peer)), zap.Error(err))
	}
	return false
}

func (a *arrival) setPeer(peer netip.AddrPort) {
	a.Peer = netip.AddrPortFrom(peer.Addr().Unmap(), peer.Port())
}

func (a *arrival) fromBalancer() bool {
	return slices.ContainsFunc(a.settings.Balancers, func(p netip.Prefix) bool { return p.Contains(a.Peer.Addr()) })
}

// prepare reads the PROXY header and shakes hands, as the listener requires. It closes the socket if that fails.
func (a *arrival) prepare(timeout time.Duration) error {
	ctx, cancel := awake.WithTimeout(a.proxy.instance.Ctx, timeout)
	defer cancel()
	raw := a.conn
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	err := a.shakeHands(ctx)
	if !stop() || err != nil && ctx.Err() != nil { // the TLS library watches ctx too, and may be first
		err = errHandshakeTimeout
	}
	if err != nil {
		_ = raw.Close()
	}
	return err
}

func (a *arrival) shakeHands(ctx context.Context) (err error) {
	defer panics.Catch(&err)
	if err := a.readProxyHeader(); err != nil {
		return err
	}
	return a.secure(ctx)
}

func (a *arrival) readProxyHeader() error {
	if !a.fromBalancer() {
		return nil
	}
	peer, err := proxyproto.Read(a.conn)
	if peer.IsValid() {
		a.setPeer(peer)
	}
	return err
}

func (a *arrival) secure(ctx context.Context) error {
	if a.settings.TLS == nil {
		return nil
	}
	settings, err := a.settings.TLS.Source.Config()
	if err != nil {
		a.Log.Warn("a renewed TLS file is unusable, so its last good contents stay in use", zap.Error(err))
	}
	secured, err := transport.Secure(ctx, a.conn, a.proxy.handshakes.Server, settings)
	if err != nil {
		return fmt.Errorf("TLS handshake: %w", err)
	}
	a.conn = secured
	if proved := secured.ConnectionState().PeerCertificates; len(proved) > 0 {
		a.Certificate = a.cluster.CopyOf(proved[0])
	}
	return nil
}

func (a *arrival) enroll(loop int) {
	a.proxy.enrolling[loop] <- struct{}{}
	defer func() { <-a.proxy.enrolling[loop] }()
	err := a.proxy.instance.Loops[loop].Enroll(transport.Socket{Conn: a.conn}, func(c transport.Conn) transport.Handler {
		return a.cluster.Routers[loop].(*forward.Router).Serve(c, &a.Listener, a.Arrival)
	})
	if err != nil {
		a.proxy.instance.Clients.Leave(a.Peer.Addr())
		a.Log.Warn("cannot take on a client", zap.Error(err))
	}
}

// refuse answers the client's first message with the cause, once prepare has succeeded.
func (a *arrival) refuse(cause error, prepare func(time.Duration) error) {
	a.Log.Warn("refused a client", zap.String("client", cluster.AddressOf(a.Peer)), zap.Error(cause))
	a.cluster.RefusedClients.Add(1)
	select {
	case a.refusals <- struct{}{}:
	default:
		_ = a.conn.Close()
		return
	}
	a.proxy.instance.Background.Go(func() {
		defer func() { <-a.refusals }()
		if prepare(refusalWait) == nil {
			a.sendRefusal(cause)
		}
	})
}

func (a *arrival) sendRefusal(cause error) {
	defer a.conn.Close()
	_ = a.conn.SetDeadline(time.Now().Add(refusalWait))
	start := make([]byte, opmsg.HeaderSize)
	if _, err := io.ReadFull(a.conn, start); err != nil {
		return
	}
	if header, err := opmsg.ParseHeader(start); err == nil {
		// Closing with bytes unread would reset the connection, and might lose the reply.
		_, _ = io.CopyN(io.Discard, a.conn, int64(header.Length)-opmsg.HeaderSize)
		_, _ = a.conn.Write(command.Errorf(command.HostUnreachable, "%v", cause).ReplyTo(header))
	}
}
