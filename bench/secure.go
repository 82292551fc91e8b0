package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// certificateVariable makes the responder demand TLS, with the certificate and key in the file that it names.
const certificateVariable = "BENCH_RESPONDER_CERTIFICATE"

var (
	tlsResponder  = &upstreamKind{start: startTLSResponder, isolated: true}
	tlsHAProxy    = contender{name: haproxy.name, start: startTLSHAProxy, needsHAProxy: true}
	tlsMongoroute = contender{name: mongoroute.name, start: startTLSMongoroute}
)

// tlsFiles serve both the responder and the contender in front of it.
type tlsFiles struct{ authority, certificate string }

func startTLSResponder(ctx context.Context, r *rig) (*upstream, error) {
	authority, files, err := newCertificates(r)
	if err != nil {
		return nil, err
	}
	u, err := startResponderWith(ctx, r, certificateVariable+"="+files.certificate)
	if err != nil {
		return nil, err
	}
	u.description += " Both sides use TLS 1.3 with AES-128-GCM."
	u.uri += "&tls=true&tlsCAFile=" + authority.File
	u.tls, u.connect = files, connectTrusting(authority)
	return u, nil
}

func newCertificates(r *rig) (*mongotest.Authority, tlsFiles, error) {
	authority, err := mongotest.NewAuthority(r.dir)
	if err != nil {
		return nil, tlsFiles{}, err
	}
	own, err := authority.Issue("bench")
	return authority, tlsFiles{authority.File, own.File}, err
}

// connectTrusting makes plain connections if authority is nil.
func connectTrusting(authority *mongotest.Authority) connector {
	if authority == nil {
		return connect
	}
	config := authority.ClientConfig()
	return func(ctx context.Context, address string) (net.Conn, bsoncore.Document, error) {
		return connectOver(ctx, address, application, func(conn net.Conn) net.Conn { return tls.Client(conn, config) })
	}
}

func respondOverTLS(listener net.Listener, file string) error {
	pair, err := tls.LoadX509KeyPair(file, file)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	return respondOn(tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{pair}}))
}

// startTLSHAProxy names the cipher that Go chooses on a processor with AES instructions.
func startTLSHAProxy(ctx context.Context, r *rig, s scenario) (*front, error) {
	const ssl = " ssl ciphersuites TLS_AES_128_GCM_SHA256"
	return startHAProxyWith(ctx, r, s, ssl+" crt "+r.upstream.tls.certificate, ssl+" verify required ca-file "+r.upstream.tls.authority)
}

const tlsConfig = `clusters: [{name: bench, uri: %q}]
listeners: [{address: $LISTEN, cluster: bench, tls: {certificate: %[2]q, key: %[2]q}}]
`

func startTLSMongoroute(ctx context.Context, r *rig, _ scenario) (*front, error) {
	return r.startProxy(ctx, mongotest.ProxyOptions{Config: fmt.Sprintf(tlsConfig, r.upstream.uri, r.upstream.tls.certificate)})
}
