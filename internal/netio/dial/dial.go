// Package dial opens connections to the servers that a URI names. Its calls
// block, so none belongs on an event loop.
package dial

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/panics"
	"github.com/mongoroute/mongoroute/sdam"
)

// Conn is a new connection to a member. Until the member has sent something, its
// errors name the likely cause: a server that wanted TLS or a certificate just hangs up.
type Conn struct {
	net.Conn // what an event loop can take over

	tls      *uri.TLS
	answered bool

	target    string // the address that was dialled
	name      string // the member's own
	tunnelled bool   // the socket's far end is not the member
}

// RemoteAddr is the member's address, and never a tunnel's. Behind a tunnel, it has an IP address
// only if the member is named by one: a name may mean something else there than it does here.
func (c *Conn) RemoteAddr() net.Addr {
	if !c.tunnelled {
		return c.Conn.RemoteAddr()
	}
	address, _ := netip.ParseAddrPort(c.name)
	return net.TCPAddrFromAddrPort(address)
}

// Private reports whether nobody on a network can read what is sent.
func (c *Conn) Private() bool {
	far, isTCP := c.Conn.RemoteAddr().(*net.TCPAddr)
	return c.tls.Enabled || !c.tunnelled && (!isTCP || far.IP.IsLoopback())
}

// Server connects to a member, and completes the TLS handshake if TLS is on.
// Monitors and pools both dial here, so that a check proves what a request needs.
func Server(ctx context.Context, options *uri.Options, address string) (*Conn, error) {
	target, name := address, address
	if options.Locate != nil {
		target, name = options.Locate(address)
	}
	config, err := options.TLSConfig(name)
	if err != nil {
		return nil, err
	}
	conn, err := connect(ctx, options, target)
	if err != nil {
		return nil, err
	}
	if config != nil {
		conn, err = transport.Secure(ctx, conn, tls.Client, config)
		if err != nil {
			return nil, explainHandshake(err)
		}
	}
	return &Conn{Conn: conn, tls: &options.TLS, target: target, name: name, tunnelled: target != name || options.SOCKS.Host != ""}, nil
}

// Hello returns a server's reply to a handshake on a new connection.
func Hello(ctx context.Context, options *uri.Options, address string) (_ []byte, err error) {
	defer panics.Catch(&err)
	conn, err := Server(ctx, options, address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return wire.NewConn(conn).Command(ctx, wire.Handshake(options.AppName))
}

// HelloAll describes each server from a Hello. One that does not answer is Unknown.
func HelloAll(ctx context.Context, options *uri.Options, addresses []string) []sdam.Server {
	answers := make([]sdam.Server, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() {
			reply, _ := Hello(ctx, options, address)
			answers[i] = sdam.ParseHello(address, reply)
		})
	}
	asking.Wait()
	return answers
}

func explainHandshake(err error) error {
	if errors.Is(err, transport.ErrPlainOnTLS) {
		err = tls.RecordHeaderError{Msg: err.Error()} // the type by which discovery knows it
	}
	hint := ""
	switch {
	case errors.As(err, new(tls.RecordHeaderError)):
		hint = "the server answered in plain text, not TLS: set tls=false, or turn TLS on there"
	case closedByPeer(err):
		err = marked{err, errHungUp}
		hint = "the server hung up: unless it is stopping, it may speak only plain text, so set tls=false if it has no TLS"
	case errors.As(err, new(x509.UnknownAuthorityError)):
		hint = "name the authority that signed the server's certificate in tlsCAFile"
	case errors.As(err, new(x509.HostnameError)):
		hint = "reach the server by a name in its certificate"
	default:
		return fmt.Errorf("TLS handshake: %w", err)
	}
	return marked{fmt.Errorf("TLS handshake: %w (%s)", err, hint), errTLSSetting}
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if !c.answered && !c.tls.Enabled && looksLikeAlert(p[:n]) {
		return 0, marked{errors.New("the server answered plain text with a TLS alert: set tls=true"), errTLSSetting}
	}
	c.answered = c.answered || n > 0
	return n, c.explain(err)
}

func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.explain(err)
}

func (c *Conn) explain(err error) error {
	switch {
	case c.answered:
	case !c.tls.Enabled && closedByPeer(err):
		return fmt.Errorf("%w (the server hung up without answering plain text: unless it is stopping, it may require TLS, so set tls=true)", marked{marked{err, errHungUp}, errTLSSetting})
	case !c.tls.Enabled || !closedByPeer(err) && !wire.IsAlert(err):
	case c.tls.CertificateFile == "" && c.tls.Presented == nil:
		return fmt.Errorf("%w (the server hung up after the TLS handshake: unless it is stopping, it may require a client certificate, so set tlsCertificateKeyFile)", marked{err, errTLSSetting})
	default:
		return fmt.Errorf("%w (the server hung up after the TLS handshake: unless it is stopping, it may not accept the client certificate)", marked{err, errTLSSetting})
	}
	return err
}

func closedByPeer(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// looksLikeAlert matches the start of an alert record: type 21, version 3.x and
// a short length. A first hello reply that began so would be over 64 KB long.
func looksLikeAlert(b []byte) bool {
	return len(b) >= 4 && b[0] == 21 && b[1] == 3 && b[2] >= 1 && b[2] <= 4 && b[3] == 0
}
