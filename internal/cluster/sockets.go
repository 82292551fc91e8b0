package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"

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
	access   sync.Map // by address, the latest accessControl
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
		socket, err := s.establish(ctx, &h)
		if err == nil {
			err = d.Loop.Enroll(transport.Socket{Conn: socket, Server: true}, func(c transport.Conn) transport.Handler { return d.Connected(c, h.Greeting) })
		}
		if err != nil {
			d.Loop.Post(func() { d.Failed(err) })
		}
	}()
}

func (s *sockets) Open(ctx context.Context, address string, generation uint64) (*wire.Conn, []byte, error) {
	h := handshake{Dial: Dial{Address: address, Generation: generation}}
	_, err := s.establish(ctx, &h)
	if err != nil {
		return nil, nil, err
	}
	return h.conn, h.Hello, nil
}

// handshake is how far a Dial has come.
type handshake struct {
	Dial
	Greeting
	conn  *wire.Conn
	phase sdam.Phase
}

func connectContext(ctx context.Context, o *uri.Options) (context.Context, context.CancelFunc) {
	if o.ConnectTimeout > 0 {
		return awake.WithTimeout(ctx, o.ConnectTimeout)
	}
	return context.WithCancel(ctx)
}

// establish dials and shakes hands, and tells discovery how that went.
func (s *sockets) establish(parent context.Context, h *handshake) (net.Conn, error) {
	ctx, cancel := connectContext(parent, s.options)
	defer cancel()
	h.phase = sdam.Connecting
	options := dial.Presenting(s.options, auth.PairOf(h.Credential))
	conn, err := awake.Dial(ctx, func() (*dial.Conn, error) { return dial.Server(ctx, options, h.Address) })
	if err == nil {
		err = s.shakeHands(ctx, conn, h)
		if err == nil {
			return conn.Conn, nil
		}
		_ = conn.Close()
	}
	if dial.RefusesCertificate(ctx, options, h.Address, err) {
		err = fmt.Errorf("%w: %w", auth.ErrRejected, err)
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
	h.conn, h.Hello, h.phase = conn, reply, sdam.Authenticating
	switch {
	case credential != nil:
		if err := auth.LogIn(ctx, conn, credential, reply); err != nil {
			return err
		}
		return h.Account.Confirm(ctx, conn)
	case h.AsksAccess:
		return s.askAccess(ctx, h)
	}
	return nil
}

// accessControl is fixed for the life of a server's process.
type accessControl struct {
	process bson.ObjectID
	on      bool
}

// askAccess asks on each connection before MongoDB 4.4, whose hello does not show a restart.
func (s *sockets) askAccess(ctx context.Context, h *handshake) (err error) {
	version := sdam.ParseHello(h.Address, h.Hello).TopologyVersion
	stored, _ := s.access.Load(h.Address)
	if known, ok := stored.(accessControl); ok && version != nil && known.process == version.ProcessID {
		h.DemandsLogin = known.on
		return nil
	}
	h.DemandsLogin, err = auth.DemandsLogin(ctx, h.conn)
	if err == nil && version != nil {
		s.access.Store(h.Address, accessControl{version.ProcessID, h.DemandsLogin})
	}
	return err
}

// Probe counts any reply as an answer, even an error.
func (s *sockets) Probe(ctx context.Context, address string, done func(error)) {
	go func() {
		_, err := dial.Hello(ctx, s.options, address)
		done(err)
	}()
}
