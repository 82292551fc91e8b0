package forward

import (
	"errors"
	"net/netip"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/sdam"
)

// login is a client's state from its arrival, or a new saslStart, until it has logged in.
type login struct {
	conversation *auth.Conversation
	relay        *cluster.Relay // nil unless a server has the conversation too
	timer        transport.Timer
	monitors     bool // it has sent hello or ping since the timer was set
}

// setUser changes whom the client's requests run as.
func (c *client) setUser(u *cluster.User) {
	if c.user != c.router.cluster.Anonymous {
		c.user.Clients.Add(-1)
	}
	c.user = u
	if c.login != nil {
		c.login.relay.Close()
		if c.login.timer != nil {
			c.login.timer.Stop()
		}
	}
	c.login = nil
	c.conn.LimitMessages(c.messageLimit())
}

func (c *client) logOut(r *request) {
	if c.user.Account != nil && c.user.Name.DB == string(r.cmd.DB) {
		c.setUser(c.router.cluster.Anonymous)
		c.awaitLogin()
	}
	r.answer(command.Success())
}

// serveLogin answers saslStart, saslContinue and authenticate.
func (c *client) serveLogin(r *request) {
	switch kind, mechanism := r.cmd.Kind, string(bsonwalk.Lookup(r.cmd.Body, "mechanism").Text()); {
	case c.router.view.Config.Auth.Mode == config.AuthNone:
		r.reject(command.Errorf(command.AuthenticationFailed, "this cluster's auth.mode is none, so it takes no logins: "+
			"remove that key from the proxy's config, or the credentials from the client"))
	case kind == command.SASLContinue:
		c.continueSCRAM(r)
	case kind == command.Authenticate && mechanism == auth.X509:
		c.logInByCertificate(r)
	case kind == command.Authenticate:
		if mechanism == "" || mechanism == "MONGODB-CR" {
			c.noteLegacy("MONGODB-CR")
		}
		r.reject(auth.Unsupported(r.cmd.Body))
	case mechanism == auth.PLAIN:
		c.logInPlainly(r)
	default:
		c.startSCRAM(r)
	}
}

func notShared() *command.Error {
	return command.Errorf(command.AuthenticationFailed, "this cluster's auth.mode is shared, so every client is the proxy's "+
		"account already: remove the credentials from the client, give it that account's, or use auth.mode: passthrough")
}

// mayLogInAs returns an error if the client has logged in as another.
func (c *client) mayLogInAs(name auth.Name) *command.Error {
	if c.user.Account != nil && c.user.Name != name {
		return command.Errorf(command.Unauthorized, "another user is logged in on this connection; log out first, or use a client for each user")
	}
	return nil
}

// lookUp calls then with a user's record, unless the client has left by then.
func (c *client) lookUp(r *request, l cluster.Login, then func(cluster.Record)) {
	if v := c.router.view; v.Config.Auth.Mode == config.AuthShared {
		then(v.Deployment.SharedRecord(l))
		return
	}
	resume := c.awaitDirectory(r)
	c.router.cluster.Directory.LookUp(c.router.index, l, func(rec cluster.Record) { resume(func() { then(rec) }) })
}

// awaitDirectory returns what its callback must go on through.
func (c *client) awaitDirectory(r *request) (resume func(then func())) {
	before := r.delegate
	r.delegate = lookingUp{c}
	return func(then func()) {
		r.contain(func() {
			r.delegate, r.abandoned = before, c.gone
			if r.abandoned {
				r.finish()
			} else {
				then()
			}
		})
	}
}

// lookingUp is the delegate of a login that the directory will call back.
type lookingUp struct{ client *client }

func (lookingUp) resume() {}

// abandon keeps the client's place, so the limits on clients bound the look-ups too.
func (l lookingUp) abandon() {
	if login := l.client.login; login != nil {
		login.relay.Close()
	}
}

// serverAddresses are those that a user's restrictions are checked against.
func (rt *Router) serverAddresses() (servers []netip.Addr) {
	for _, s := range rt.view.Description.Servers {
		if s.IP.IsValid() {
			servers = append(servers, s.IP)
		}
	}
	return servers
}

var (
	errUserChanged = errors.New("the user changed during the login")
	errRejected    = errors.New("the server rejects the proxy's login as this user: the password or certificate is wrong, " +
		"there is no such user, or its authenticationRestrictions forbid the proxy's address")
	errNotListed = errors.New("the config does not list it")
)

// judge ends a login once the throttle lets it. It calls accept unless there is a fault.
func (c *client) judge(r *request, l cluster.Login, rec cluster.Record, fault error, accept func()) {
	verdict, now := accept, c.router.loop.Now()
	if fault != nil {
		verdict = func() { c.refuseLogin(r, l, rec, fault) }
	}
	delay := c.router.cluster.Directory.Throttle.Delay(c.peer.Addr(), l.Name, fault != nil, now)
	if delay > 0 {
		r.wakeUp(now+delay, verdict)
	} else {
		verdict()
	}
}

// become reports whether the client is now the user. If not, the request has ended.
func (c *client) become(r *request, l cluster.Login, account *auth.Account, credential auth.Credential) bool {
	u, password := c.router.cluster.Anonymous, uint16(0) // who in mode shared is the account already
	if c.router.view.Config.Auth.KeepsUsers() {
		u, password = c.router.cluster.Directory.Admit(l, account, credential)
	}
	if u == nil {
		c.cannotCheck(r, l.Name, errUserChanged)
		return false
	}
	c.setUser(u)
	c.password = password
	return true
}

func (c *client) refuseLogin(r *request, l cluster.Login, rec cluster.Record, cause error) {
	if rec.Account != nil {
		c.router.cluster.Directory.Invalidate(l) // the password may be a new one
	}
	if rec.Provisional {
		c.cannotCheck(r, l.Name, cluster.ErrNoPrimary)
		return
	}
	switch {
	case rec.Rejected:
		cause = errRejected
	case rec.Account == nil && c.router.view.Config.Auth.Mode == config.AuthUsers:
		cause = errNotListed
	}
	c.log().Warn("a login failed", zap.Stringer("user", l), zap.Error(cause))
	r.reject(auth.Failed())
}

// cannotCheck ends a login with an error that no client takes for a wrong password.
func (c *client) cannotCheck(r *request, name auth.Name, cause error) {
	says := "the login cannot be checked now, whatever its password; the proxy's log says why"
	switch {
	case errors.Is(cause, cluster.ErrNotShared):
		r.reject(notShared())
		return
	case errors.Is(cause, auth.ErrHidden):
		says = "the login cannot be passed on: " + auth.ErrHidden.Error()
	case errors.Is(cause, auth.ErrUnreachable):
		says = "no server can be reached, so the login cannot be checked; the proxy's log says why"
	case errors.Is(cause, cluster.ErrNoPrimary):
		says = "no primary can be reached, so the login cannot be checked"
	}
	c.log().Warn("cannot check a login", zap.Stringer("user", name), zap.Error(cause))
	r.reject(command.Errorf(command.HostUnreachable, "%s", says))
}

// barredFrom reports whether the server would refuse the client's own login. The
// user's pooled connections to it prove nothing about this client.
func (c *client) barredFrom(as *cluster.User, server *sdam.Server) bool {
	restrictions := as.Restrictions.Load()
	return restrictions != nil && !restrictions.Allow(c.peer.Addr(), server.IP)
}

func (c *client) refuseServer(r *request, server *sdam.Server) {
	if !server.Type.Known() { // the request is pinned to it, and its address may be still to come
		r.hold(0)
		return
	}
	r.fail(command.AuthenticationFailed, "cannot log in to "+server.Address+": the user's authenticationRestrictions forbid this client there")
}
