package dial

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/proxy"

	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
)

const (
	socksPort           = 1080
	socksVersion        = 5
	socksGreetingLength = 4 // at most, since two methods are offered at most
)

// socksRefusals are the codes for an unreachable network, an unreachable host and a refused connection.
var socksRefusals = []byte{3, 4, 5}

// connect opens a socket to a server, through the URI's SOCKS5 proxy if it has one. That resolves the server's name.
func connect(ctx context.Context, options *uri.Options, address string) (net.Conn, error) {
	s := &options.SOCKS
	if s.Host == "" {
		return wire.DialVia(ctx, options.Resolver, address)
	}
	var login *proxy.Auth
	if s.Username != "" {
		login = &proxy.Auth{User: s.Username, Password: s.Password}
	}
	socket := &socksSocket{resolver: options.Resolver}
	dialer, err := proxy.SOCKS5("tcp", net.JoinHostPort(strings.Trim(s.Host, "[]"), strconv.Itoa(cmp.Or(s.Port, socksPort))), login, socket)
	if err == nil {
		_, err = dialer.(proxy.ContextDialer).DialContext(ctx, "tcp", address)
	}
	if err != nil {
		return nil, socket.explain(err)
	}
	return socket.Conn, nil
}

// socksSocket keeps the connection that it makes, since an event loop cannot take over the library's
// wrapper. It also keeps the reply's code, which the library gives only as text.
type socksSocket struct {
	proxy.Dialer // only DialContext is called
	net.Conn
	resolver *net.Resolver

	asked bool   // the tunnel has been told which server to reach
	reply []byte // to that
}

func (s *socksSocket) DialContext(ctx context.Context, _, address string) (_ net.Conn, err error) {
	s.Conn, err = wire.DialVia(ctx, s.resolver, address)
	if Refused(err) { // by the tunnel's own port, which says nothing of the server
		err = errors.New(err.Error())
	}
	return s, err
}

// Write knows the request by its version and length: a greeting is shorter, and a login has another version.
func (s *socksSocket) Write(p []byte) (int, error) {
	s.asked = len(p) > socksGreetingLength && p[0] == socksVersion
	return s.Conn.Write(p)
}

func (s *socksSocket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if s.asked {
		s.reply = append(s.reply, p[:n]...)
	}
	return n, err
}

// explain marks a failure with what the tunnel has shown of the server.
func (s *socksSocket) explain(err error) error {
	switch {
	case len(s.reply) >= 2 && s.reply[0] == socksVersion && slices.Contains(socksRefusals, s.reply[1]):
		return marked{err, errTunnelRefused}
	case s.asked && len(s.reply) == 0 && closedByPeer(err):
		return marked{err, errHungUp}
	}
	return err
}
