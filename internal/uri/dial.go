package uri

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
)

// Dial connects to a member, and completes the TLS handshake if TLS is on.
// Until the member has sent something, the connection's errors go through Explain.
func (o *Options) Dial(ctx context.Context, address string) (net.Conn, error) {
	config, err := o.TLSConfig(address)
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{Resolver: o.resolver}
	conn, err := dialer.DialContext(ctx, Network(address), address)
	if err != nil {
		return nil, err
	}
	if config != nil {
		secure := tls.Client(conn, config)
		if err := secure.HandshakeContext(ctx); err != nil {
			_ = conn.Close()
			return nil, o.ExplainHandshake(err)
		}
		conn = secure
	}
	return &newConn{Conn: conn, options: o}, nil
}

// ExplainHandshake adds the likely cause and its mend to a TLS handshake's error.
func (o *Options) ExplainHandshake(err error) error {
	hint := ""
	switch {
	case errors.As(err, new(tls.RecordHeaderError)):
		hint = "the server answered in plain text, not TLS: set tls=false, or turn TLS on there"
	case closedByPeer(err):
		hint = "the server hung up, as one that speaks only plain text does: if it has no TLS, set tls=false"
	case errors.As(err, new(x509.UnknownAuthorityError)):
		hint = "name the authority that signed the server's certificate in tlsCAFile"
	case errors.As(err, new(x509.HostnameError)):
		hint = "reach the server by a name in its certificate"
	default:
		return fmt.Errorf("TLS handshake: %w", err)
	}
	return fmt.Errorf("TLS handshake: %w (%s)", err, hint)
}

// Explain adds the likely cause and its mend to the error of a connection's
// first exchange, where a server that wanted TLS or a certificate just hangs up.
func (o *Options) Explain(err error) error {
	switch {
	case !o.TLS.Enabled && closedByPeer(err):
		return fmt.Errorf("%w (the server hung up without answering plain text: if it requires TLS, set tls=true)", err)
	case o.TLS.Enabled && o.TLS.CertificateFile == "" && (closedByPeer(err) || isAlert(err)):
		return fmt.Errorf("%w (the server hung up after the TLS handshake: if it requires a client certificate, set tlsCertificateKeyFile)", err)
	}
	return err
}

func closedByPeer(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// isAlert recognises a peer's TLS alert, which crypto/tls gives no type of its own.
func isAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}

// newConn explains a failure to read the first bytes of a connection.
type newConn struct {
	net.Conn
	options  *Options
	answered bool
}

func (c *newConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	switch {
	case c.answered:
		return n, err
	case !c.options.TLS.Enabled && looksLikeAlert(p[:n]):
		return 0, errors.New("the server answered plain text with a TLS alert: set tls=true")
	case n == 0:
		return 0, c.options.Explain(err)
	}
	c.answered = true
	return n, err
}

// looksLikeAlert matches the start of an alert record: type 21, version 3.x and
// a short length. A first hello reply that began so would be over 64 KB long.
func looksLikeAlert(b []byte) bool {
	return len(b) >= 4 && b[0] == 21 && b[1] == 3 && b[2] >= 1 && b[2] <= 4 && b[3] == 0
}
