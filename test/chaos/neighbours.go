package main

import (
	"context"
	"crypto/tls"
	"errors"
	"net"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/test/mongotest/traffic"
)

// neighbours has hostile clients of one of the workers' users, beside whom every worker must succeed at each of its jobs.
func neighbours(ctx context.Context, s *faultEnv) error {
	var hostile *traffic.Neighbours
	err := s.withLongTransactions(ctx, func() (err error) { // theirs must not end by itself
		hostile, err = traffic.StartNeighbours(ctx, traffic.NeighbourOptions{Connect: s.connectNeighbour, Database: database, Blocked: 30, Readers: 14, Uploaders: 4})
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(s.load.Advance(), hostile.Close())
}

var neighbourAccount = auth.NewPassword(auth.Name{DB: database, User: users[0]}, password, "SCRAM-SHA-256")

func (r *rig) connectNeighbour(ctx context.Context) (net.Conn, error) {
	return r.connect(ctx, r.instances[0])
}

// connect logs in past the relay, whose faults would hit the workers too.
func (r *rig) connect(ctx context.Context, proxy *instance) (net.Conn, error) {
	conn, err := (&tls.Dialer{Config: r.authority.ClientConfig()}).DialContext(ctx, "tcp", proxy.Address)
	if err != nil {
		return nil, err
	}
	if _, err = wire.NewConn(conn).Command(ctx, wire.Handshake("neighbour")); err == nil {
		err = neighbourAccount.LogIn(ctx, wire.NewConn(conn), nil)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}
