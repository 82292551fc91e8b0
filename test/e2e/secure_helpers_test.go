package e2e

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

const (
	secureCodeUnreachable  = 6
	secureCodeUnauthorized = 13
	secureCodeProtocol     = 17
	secureCodeFailed       = 18
	secureCodeMechanism    = 334

	// Every password has this in it, and no log may.
	passwordMarker        = "hunter2"
	lookupAccount         = "mongoroute"
	lookupAccountPassword = passwordMarker + "-agent"
)

// secureDeployment demands logins and TLS, and has a look-up account.
type secureDeployment struct {
	uri       string // with the look-up account
	authority *mongotest.Authority
	admin     *mongotest.Server // takes writes
	members   int
	routed    *mongotest.Sharded // nil for a replica set

	dir     string
	servers io.Closer
}

func (d *secureDeployment) Close() (err error) {
	if d.servers != nil {
		err = d.servers.Close()
	}
	return errors.Join(err, os.RemoveAll(d.dir))
}

var (
	secureSet     = shared(secureStart, secureStartSet)
	secureSharded = shared(secureStart, secureStartSharded)
)

func anySecure(t *testing.T) *secureDeployment {
	t.Helper()
	if *overSharded {
		return secureSharded(t)
	}
	return secureSet(t)
}

func secureStart(ctx context.Context, start func(context.Context, *secureDeployment) error) (*secureDeployment, error) {
	dir, err := os.MkdirTemp("", "mongoroute-certificates-")
	if err != nil {
		return nil, err
	}
	d := &secureDeployment{dir: dir}
	if d.authority, err = mongotest.NewAuthority(dir); err == nil {
		err = start(ctx, d)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func secureStartSet(ctx context.Context, d *secureDeployment) error {
	set, err := mongotest.StartReplicaSet(ctx, mongotest.ReplicaSetOptions{
		Options: secureOptions(d.authority), Members: []mongotest.Member{{}, {Settings: bson.M{"priority": 0}}}, ElectionTimeout: 10 * time.Minute,
	})
	if err != nil {
		return err
	}
	d.servers, d.admin, d.members = set, set.Members()[0], 2
	return d.addLookupAccount(ctx, set.URI())
}

// secureStartSharded has one mongos, because another would take a while to hear of a change to a user.
func secureStartSharded(ctx context.Context, d *secureDeployment) error {
	cluster, err := mongotest.StartSharded(ctx, mongotest.ShardedOptions{Options: secureOptions(d.authority), Shards: 2})
	if err != nil {
		return err
	}
	d.servers, d.routed, d.admin, d.members = cluster, cluster, cluster.Mongos[0], 1
	return d.addLookupAccount(ctx, cluster.URI())
}

func secureOptions(authority *mongotest.Authority) mongotest.Options {
	return mongotest.Options{Security: mongotest.Security{Login: true, TLS: authority},
		Parameters: map[string]string{"authenticationMechanisms": "SCRAM-SHA-1,SCRAM-SHA-256,MONGODB-X509,PLAIN"}}
}

var secureManualCommand = regexp.MustCompile(`(?ms)^db\.adminCommand\((.*?)\)$`)

// addLookupAccount makes the look-up account with the manual's own commands.
func (d *secureDeployment) addLookupAccount(ctx context.Context, uri string) error {
	d.uri = mongotest.WithAccount(uri, lookupAccount, lookupAccountPassword)
	manual, err := os.ReadFile("../../docs/security.md")
	if err != nil {
		return err
	}
	for _, match := range secureManualCommand.FindAllStringSubmatch(string(manual), -1) {
		var command bson.D
		if err := bson.UnmarshalExtJSON([]byte(strings.Replace(match[1], "passwordPrompt()", strconv.Quote(lookupAccountPassword), 1)), false, &command); err != nil {
			return err
		}
		if err := d.admin.Admin(ctx, append(command, doc("writeConcern", doc("w", d.members))...)); err != nil {
			return err
		}
	}
	return nil
}

// anonymous is the URI without an account.
func (d *secureDeployment) anonymous() string { return mongotest.WithAccount(d.uri, "", "") }

// secureApp is one test's proxy and database, which is also where its users are defined.
type secureApp struct {
	*app
	*secureDeployment
	certificate mongotest.Certificate // the listener's
}

// longHandshakeTimeout keeps the proxy's timeouts out of tests that are not about them.
const longHandshakeTimeout = "handshakeTimeout: 10m"

// startProxy fills in the options for mode lookup with TLS on both sides, and checks the log for passwords.
func (d *secureDeployment) startProxy(t *testing.T, o proxyOptions) *secureApp {
	t.Helper()
	a := &secureApp{secureDeployment: d, certificate: issue(t, d.authority, "proxy")}
	if !o.plain {
		o.tls = fmt.Sprintf("certificate: '%s', %s", a.certificate.File, o.tls)
	}
	if o.relayed {
		o.uri = mongotest.WithAccount(d.admin.URI(), lookupAccount, lookupAccountPassword)
	}
	o.uri, o.limits, o.log = cmp.Or(o.uri, d.uri), cmp.Or(o.limits, longHandshakeTimeout), "level: debug"
	a.app = startProxy(t, o).spreadOver(d.routed)
	t.Cleanup(func() {
		if log := a.log(); strings.Contains(log, passwordMarker) || strings.Contains(log, mongotest.RootPassword) {
			t.Error("a password is in the log")
		}
	})
	return a
}

// passing starts a proxy that has no account.
func (d *secureDeployment) passing(t *testing.T) *secureApp {
	t.Helper()
	return d.startProxy(t, proxyOptions{uri: d.anonymous()})
}

// like starts another proxy in the same mode, with further keys of auth.
func (a *secureApp) like(auth string) *secureApp {
	a.t.Helper()
	o := proxyOptions{uri: a.options.uri, db: a.db, env: a.options.env, cluster: "auth: {" + auth + "}"}
	if listed, isListing := strings.CutPrefix(a.options.cluster, "auth: {"); isListing {
		o.cluster = "auth: {" + auth + ", " + listed
	}
	return a.startProxy(a.t, o)
}

func (a *secureApp) address() string { return a.proxy.Address }
func (a *secureApp) log() string     { return a.proxy.Log() }

func secureUnless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (a *secureApp) dial() *client {
	a.t.Helper()
	return a.dialFrom("127.0.0.1", a.address())
}

// dialFrom reaches the proxy or a server.
func (a *secureApp) dialFrom(source, address string, own ...mongotest.Certificate) *client {
	a.t.Helper()
	dialer := net.Dialer{Timeout: stepTimeout, LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}
	conn, err := dialer.Dial("tcp", address)
	must(a.t, err)
	a.t.Cleanup(func() { _ = conn.Close() })
	c := &client{socket: &socket{conn: conn.(*net.TCPConn)}, t: a.t, db: a.db}
	if !a.options.plain || address != a.address() {
		c.conn = tls.Client(conn, a.authority.ClientConfig(own...))
	}
	return c
}

// as returns a client that has logged in.
func (a *secureApp) as(u *secureUser) *client {
	a.t.Helper()
	c := a.dial()
	accepted(a.t, u.logIn(c))
	return c
}

// manage runs a command on the test's database, past the proxy, on every member.
func (a *secureApp) manage(command ...any) {
	a.t.Helper()
	reply, err := a.admin.Command(a.t.Context(), a.db, doc(append(command, "writeConcern", doc("w", a.members))...))
	must(a.t, err)
	accepted(a.t, reply)
}

// user makes a user with one role, and further fields of createUser.
func (a *secureApp) user(name, role string, more ...any) *secureUser {
	a.t.Helper()
	return a.create(secureUserOf(a.db, name, passwordMarker+name), role, more...)
}

func (a *secureApp) create(u *secureUser, role string, more ...any) *secureUser {
	a.t.Helper()
	a.manage(append([]any{"createUser", u.name, "pwd", u.password, "roles", bson.A{role}}, more...)...)
	return u
}

// uriFor is an application's URI, whose database is its authSource.
func (a *secureApp) uriFor(u *secureUser, address string) string {
	return mongotest.WithAccount("mongodb://"+address+"/"+u.db+"?tls=true&tlsCAFile="+a.authority.File, u.name, u.password)
}

func (a *secureApp) connect(uri string) *driver {
	t := a.t
	t.Helper()
	client := legacyConnect(t, uri)
	return &driver{Client: client, t: t, ctx: bounded(t), db: client.Database(a.db), coll: client.Database(a.db).Collection(coll)}
}

// secureTry returns the reply to a message, or nil if the connection is closed instead.
func secureTry(c *client, message []byte) bson.Raw {
	c.t.Helper()
	secureOffer(c, message)
	m, _ := c.next()
	return m.body
}

// secureOffer leaves a closed connection for the next read to find.
func secureOffer(c *client, message []byte) {
	_ = c.conn.SetWriteDeadline(time.Now().Add(stepTimeout))
	_, _ = c.conn.Write(message)
}

func secureOK(reply bson.Raw) bool {
	ok, _ := reply.Lookup("ok").AsInt64OK()
	return ok == 1
}

func secureClosed(c *client) {
	c.t.Helper()
	if m, open := c.next(); open {
		c.t.Fatalf("want the connection closed, got %.500s", m.body)
	}
}

// secureWho returns the name that the server knows the client by.
func secureWho(c *client) string {
	c.t.Helper()
	return text(c.ok("connectionStatus", 1), "authInfo", "authenticatedUsers", "0", "user")
}
