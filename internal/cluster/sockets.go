package cluster

import (
	"context"
	"errors"
	"net"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/awake"
	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/internal/netio/dial"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/panics"
	"github.com/mongoroute/mongoroute/sdam"
)

// sockets is the real network. Its work runs on goroutines of its own.
type sockets struct {
	cluster  *Cluster
	options  *uri.Options
	topology *sdam.Topology
	book     *dial.AddressBook
}

func (s *sockets) Watch(ctx context.Context, changed func()) {
	s.topology.Subscribe(s.cluster.publish)
	s.topology.Start()
	s.cluster.Instance.Background.Go(func() {
		defer s.topology.Close()
		for {
			_, newer := s.topology.Watch()
			changed()
			select {
			case <-newer:
			case <-ctx.Done():
				return
			}
		}
	})
}

func (s *sockets) Connect(ctx context.Context, d Dial) {
	go func() {
		h := handshake{Dial: d}
		conn, err := s.establish(ctx, &h)
		if err == nil {
			err = d.Loop.Enroll(transport.Socket{Conn: conn, Server: true}, func(c transport.Conn) transport.Handler { return d.Connected(c, h.reply) })
		}
		if err != nil {
			d.Loop.Post(func() { d.Failed(err) })
		}
	}()
}

// handshake is how far a Dial has come.
type handshake struct {
	Dial
	phase sdam.Phase
	reply []byte // to hello
}

// establish dials and shakes hands, and tells discovery how that went.
func (s *sockets) establish(parent context.Context, h *handshake) (net.Conn, error) {
	ctx := parent
	if s.options.ConnectTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = awake.WithTimeout(parent, s.options.ConnectTimeout)
		defer cancel()
	}
	h.phase = sdam.Connecting
	conn, err := awake.Dial(ctx, func() (*dial.Conn, error) { return dial.Server(ctx, s.options, h.Address) })
	if err == nil {
		err = s.shakeHands(ctx, conn, h)
		if err == nil {
			return conn.Conn, nil
		}
		_ = conn.Close()
	}
	// One user's failed login says nothing about the server, and nor does a bug here.
	if parent.Err() == nil && !errors.Is(err, auth.ErrRejected) && !errors.Is(err, panics.Err) {
		s.topology.ReportError(h.appError(err))
	}
	return nil, err
}

func (h *handshake) appError(err error) sdam.AppError {
	e := sdam.AppError{Address: h.Address, Generation: h.Generation, Phase: h.phase, Err: err}
	if refusal, ok := errors.AsType[*wire.CommandError](err); ok {
		e.Err, e.Reply = nil, []byte(refusal.Reply)
	}
	return e
}

// shakeHands says hello and logs in.
func (s *sockets) shakeHands(ctx context.Context, socket *dial.Conn, h *handshake) (err error) {
	defer panics.Catch(&err)
	conn := wire.NewConn(socket)
	credential, fields := h.Credential, wire.OfferCompressors(s.options.Compressors)
	if credential != nil {
		fields = append(fields, credential.HelloFields()...)
	}
	reply, err := conn.Command(ctx, wire.NamedHandshake(s.options.AppName, h.Name, fields...))
	if err != nil {
		return err
	}
	if err := wire.Check(reply); err != nil {
		return err
	}
	if err := s.book.Verify(socket, h.Address, reply); err != nil {
		return err
	}
	s.topology.ReportHandshake(h.Address, h.Generation, []byte(reply))
	h.reply, h.phase = reply, sdam.Authenticating
	if credential == nil {
		return nil
	}
	return auth.LogIn(ctx, conn, credential, reply)
}

// Probe counts any reply as an answer, even an error.
func (s *sockets) Probe(ctx context.Context, address string, done func(error)) {
	go func() {
		_, err := dial.Hello(ctx, s.options, address)
		done(err)
	}()
}
