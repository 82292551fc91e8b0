package dial

import (
	"context"
	"crypto/tls"
	"errors"

	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
)

// This file tells a server that refuses the proxy's TLS settings from one that is down, or full.

var errTLSSetting = errors.New("a TLS setting may be wrong")

// BlamesTLS reports whether the TLS settings may be the cause of a failure to connect.
func BlamesTLS(err error) bool {
	return errors.Is(err, errTLSSetting) || wire.IsAlert(err) || errors.As(err, new(*tls.CertificateVerificationError))
}

// RefusesTLS reports whether they are. A server that has only hung up is asked again, with TLS turned the other way.
func RefusesTLS(ctx context.Context, options *uri.Options, address string, err error) bool {
	if !HungUp(err) {
		return BlamesTLS(err)
	}
	plain := *options
	plain.TLS.Enabled = false
	if options.TLS.Enabled {
		_, err = Hello(ctx, &plain, address)
		return err == nil
	}
	conn, err := Server(ctx, &plain, address)
	if err != nil {
		return false
	}
	defer conn.Close()
	// Nothing is sent after the handshake, so it does not matter who answers.
	err = tls.Client(conn.Conn, &tls.Config{InsecureSkipVerify: true}).HandshakeContext(ctx)
	return err == nil || wire.IsAlert(err)
}

// Presenting returns the options for a connection with another client certificate, unless that is nil.
func Presenting(options *uri.Options, certificate *tls.Certificate) *uri.Options {
	if certificate == nil {
		return options
	}
	changed := *options
	changed.TLS.Presented = certificate
	return &changed
}

// RefusesCertificate reports whether a connection with such options has failed only because of its certificate.
func RefusesCertificate(ctx context.Context, options *uri.Options, address string, err error) bool {
	if options.TLS.Presented == nil || !BlamesTLS(err) || HungUp(err) {
		return false
	}
	usual := *options
	usual.TLS.Presented = nil
	_, err = Hello(ctx, &usual, address)
	return err == nil
}
