package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

// loginMongod demands logins, and its clients make a new connection for every request.
var loginMongod = &upstreamKind{start: startLoginMongod}

const readerPassword = "reader-password"

func startLoginMongod(ctx context.Context, _ *rig) (*upstream, error) {
	u, err := startWithUsers(ctx, 1, nil)
	if err == nil {
		u.description += " A request is connect, hello, SCRAM-SHA-256, find and close. Clients keep their derived key, as drivers do."
	}
	return u, err
}

func startWithUsers(ctx context.Context, users int, authority *mongotest.Authority) (*upstream, error) {
	return startWithLogins(ctx, users, mongotest.Options{Security: mongotest.Security{TLS: authority}})
}

func startWithLogins(ctx context.Context, users int, options mongotest.Options) (*upstream, error) {
	options.Args, options.Security.Login = quiet, true
	set, err := mongotest.StartReplicaSet(ctx, mongotest.ReplicaSetOptions{Options: options, Members: make([]mongotest.Member, 1)})
	if err != nil {
		return nil, err
	}
	u := realUpstream(set, set.Close)
	u.beforeLogin = connectTrusting(options.Security.TLS)
	for i := 0; i < users && err == nil; i++ {
		name := auth.Name{DB: database, User: fmt.Sprint("reader", i)}
		u.readers = append(u.readers, auth.NewPassword(name, readerPassword, auth.SHA256.String()))
		err = u.mongod.CreateUser(ctx, name.DB, name.User, readerPassword, "read")
	}
	u.connect = func(ctx context.Context, address string) (net.Conn, bsoncore.Document, error) {
		return connectTransient(ctx, address, u.connectAs(0))
	}
	if err == nil {
		err = mongotest.Wait(ctx, "the server's key for signing cluster times", u.readClusterTime)
	}
	if err != nil {
		return nil, errors.Join(err, u.close())
	}
	return seeded(ctx, u.mongod, u)
}

// transient is a connection that each Write replaces with a new one, logged in.
type transient struct {
	net.Conn // the first, for its addresses
	renew    func() (net.Conn, error)
	current  atomic.Pointer[net.Conn]
}

// connectTransient returns the reply to a hello after the login, which unlike the first has a cluster time.
func connectTransient(ctx context.Context, address string, logIn connector) (net.Conn, bsoncore.Document, error) {
	// The ctx of a round's connecting ends before the round does.
	t := &transient{renew: func() (net.Conn, error) {
		conn, _, err := logIn(context.WithoutCancel(ctx), address)
		return conn, err
	}}
	var err error
	if t.Conn, err = t.renew(); err != nil {
		return nil, nil, err
	}
	t.current.Store(&t.Conn)
	hello, err := wire.NewConn(t.Conn).Command(ctx, bsoncore.NewDocumentBuilder().AppendInt32("isMaster", 1).AppendString("$db", "admin").Build())
	if err != nil {
		return nil, nil, errors.Join(err, t.Close())
	}
	return t, hello, nil
}

// connectAs makes connections that are logged in as one of the readers.
func (u *upstream) connectAs(reader int) connector { return u.logInOver(u.beforeLogin, reader) }

func (u *upstream) logInOver(open connector, reader int) connector {
	return func(ctx context.Context, address string) (net.Conn, bsoncore.Document, error) {
		conn, hello, err := open(ctx, address)
		if err != nil {
			return nil, nil, err
		}
		_ = conn.SetDeadline(time.Now().Add(replyTimeout)) // on a closed connection, the login fails too
		if err := u.readers[reader].LogIn(ctx, wire.NewConn(conn), hello); err != nil {
			return nil, nil, errors.Join(err, conn.Close())
		}
		return conn, hello, nil
	}
}

func (t *transient) Write(request []byte) (int, error) {
	if err := t.Close(); err != nil {
		return 0, err
	}
	conn, err := t.renew()
	if err != nil {
		return 0, err
	}
	t.current.Store(&conn)
	return conn.Write(request)
}

func (t *transient) Read(b []byte) (int, error) { return (*t.current.Load()).Read(b) }
func (t *transient) Close() error               { return (*t.current.Load()).Close() }

// SetDeadline does nothing: each connection has its own.
func (t *transient) SetDeadline(time.Time) error { return nil }
