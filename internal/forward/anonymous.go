package forward

import (
	"errors"

	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/opmsg"
)

var errLoginTimeout = errors.New("it has neither logged in nor sent hello within limits.loginTimeout")

func (c *client) mustLogIn() bool {
	rt := c.router
	return c.user == rt.cluster.Anonymous && (rt.view.Config.Auth.ClientsLogIn() || rt.view.DemandsLogin())
}

// maxAnonymousRequest is well under the size at which a server hangs up on a
// connection that has not logged in, which would look like the server's failure.
const maxAnonymousRequest = 4 << 10

// mustLogInFor reports whether the request is more than the client may send to a server.
func (c *client) mustLogInFor(r *request) bool { return c.mustLogIn() && c.needsLoginFor(r) }

// needsLoginFor is for a server that demands logins. The server decides for a client that may have its localhost exception,
// but takes every other for the proxy. A transaction would leave a pin behind, even if the server refused it.
func (c *client) needsLoginFor(r *request) bool {
	mayBeExempt := c.local && !c.router.view.Config.Auth.ClientsLogIn()
	return !r.cmd.Info.BeforeLogin && !mayBeExempt || r.cmd.InTransaction || r.cmd.StartsTransaction || len(r.message.B) > maxAnonymousRequest
}

// mustLogInOn has the last word, since only a connection shows what its server demands now.
func (r *request) mustLogInOn(u *upstream) bool {
	return u.demandsLogin && r.client != nil && r.client.needsLoginFor(r)
}

// awaitLogin puts the client under the limits of one who has not logged in.
func (c *client) awaitLogin() {
	limits := &c.router.instance.Config.Load().Limits
	c.conn.LimitMessages(c.messageLimit())
	if c.login == nil {
		c.login = new(login)
	}
	c.login.monitors = false
	c.login.timer = transport.AfterAwake(c.router.loop, limits.LoginTimeout, func() {
		// A driver's monitor never logs in.
		if c.login.monitors || c.request != nil || !c.mustLogIn() {
			c.awaitLogin()
			return
		}
		c.closeAfterReply(errLoginTimeout)
		c.conn.Close()
	})
}

func (c *client) messageLimit() int {
	if c.mustLogIn() {
		return int(c.router.instance.Config.Load().Limits.MaxMessageBeforeLogin)
	}
	return opmsg.MaxMessageSize
}
