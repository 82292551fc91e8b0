package forward

import (
	"errors"
	"net/netip"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/sdam"
)

// login is a client's state from its arrival, or a new saslStart, until it has logged in.
type login struct {
	conversation *auth.Conversation
	timer        transport.Timer
	monitors     bool // it has sent hello or ping since the timer was set
}

// setUser changes whom the client's requests run as.
func (c *client) setUser(u *cluster.User) {
	if c.user != c.router.cluster.Anonymous {
		c.user.Clients.Add(-1)
	}
	c.user = u
	if c.login != nil && c.login.timer != nil {
		c.login.timer.Stop()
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
	switch mode := c.router.view.Config.Auth.Mode; {
	case mode == config.AuthNone:
		r.reject(command.Errorf(command.AuthenticationFailed, "this cluster's auth.mode is none, so it takes no logins: give the proxy's "+
			"URI an account and use auth.mode: lookup, or remove the credentials from the client"))
	case r.cmd.Kind == command.SASLStart:
		c.startLogin(r)
	case r.cmd.Kind == command.SASLContinue:
		c.continueLogin(r)
	case mode == config.AuthShared:
		r.reject(notShared())
	default:
		r.reject(auth.Unsupported(r.cmd.Body))
	}
}

func notShared() *command.Error {
	return command.Errorf(command.AuthenticationFailed, "this cluster's auth.mode is shared, so every client is the proxy's "+
		"account already: remove the credentials from the client, give it that account's, or use auth.mode: lookup")
}

// lookUp calls then with a user's record, unless the client has left by then.
func (c *client) lookUp(r *request, name auth.Name, then func(cluster.Record)) {
	if v := c.router.view; v.Config.Auth.Mode == config.AuthShared {
		then(v.Deployment.SharedRecord(name))
		return
	}
	before := r.delegate
	r.delegate = lookingUp{}
	c.router.cluster.Directory.LookUp(c.router.index, name, func(rec cluster.Record) {
		r.contain(func() {
			r.delegate, r.abandoned = before, c.gone
			if r.abandoned {
				r.finish()
			} else {
				then(rec)
			}
		})
	})
}

// lookingUp is the delegate of a request that the directory will call back.
type lookingUp struct{}

func (lookingUp) resume() {}

// abandon keeps the client's place, so the limits on clients bound the look-ups too.
func (lookingUp) abandon() {}

func (c *client) startLogin(r *request) {
	conversation, err := c.startConversation(r.cmd.Body, r.cmd.DB)
	if err != nil {
		r.reject(err)
		return
	}
	c.lookUp(r, conversation.Name, func(rec cluster.Record) {
		switch {
		case rec.Err != nil:
			c.cannotCheck(r, conversation.Name, rec.Err)
		case rec.Account.IsTurnedOff(conversation.Mechanism):
			r.reject(auth.TurnedOff(conversation.Mechanism))
		default:
			r.answer(command.Success(c.challenge(conversation, rec.Account)...))
		}
	})
}

func (c *client) startConversation(request, db []byte) (*auth.Conversation, *command.Error) {
	conversation, err := auth.Start(request, db)
	if err == nil && c.user.Account != nil && c.user.Name != conversation.Name {
		err = command.Errorf(command.Unauthorized, "another user is logged in on this connection; log out first, or use a client for each user")
	}
	return conversation, err
}

func (c *client) challenge(conversation *auth.Conversation, account *auth.Account) [][]byte {
	if c.login == nil {
		c.login = new(login)
	}
	c.login.conversation = conversation
	return conversation.Challenge(account)
}

func (c *client) continueLogin(r *request) {
	if c.login == nil || c.login.conversation == nil {
		r.reject(command.Errorf(command.ProtocolError, "saslContinue without a saslStart"))
		return
	}
	conversation := c.login.conversation
	c.login.conversation = nil
	if conversation.Proven() {
		c.login = nil
		r.answer(auth.Done(r.cmd.Body))
		return
	}
	// Looked up again, so that a conversation left open outlives no password.
	c.lookUp(r, conversation.Name, func(rec cluster.Record) {
		if rec.Err != nil {
			c.cannotCheck(r, conversation.Name, rec.Err)
		} else {
			c.checkProof(r, conversation, rec)
		}
	})
}

func (c *client) checkProof(r *request, conversation *auth.Conversation, rec cluster.Record) {
	rt, address := c.router, c.peer.Addr()
	var servers []netip.Addr
	for _, s := range rt.view.Description.Servers {
		if s.IP.IsValid() {
			servers = append(servers, s.IP)
		}
	}
	credential, err := conversation.Verify(r.cmd.Body, rec.Account, address, servers...)
	verdict := func() { c.acceptLogin(r, conversation, rec.Account, credential) }
	if err != nil {
		verdict = func() { c.refuseLogin(r, conversation.Name, rec, err) }
	}
	now := rt.loop.Now()
	delay := rt.cluster.Directory.Throttle.Delay(address, conversation.Name, err != nil, now)
	if delay > 0 {
		r.wakeUp(now+delay, verdict)
	} else {
		verdict()
	}
}

var (
	errUserChanged = errors.New("the user changed during the login")
	errNoPrimary   = errors.New("a secondary does not accept it, and there is no primary to ask")
)

func (c *client) acceptLogin(r *request, conversation *auth.Conversation, account *auth.Account, credential auth.Credential) {
	u, password := c.router.cluster.Anonymous, uint16(0) // who in mode shared is the account already
	if c.router.view.Config.Auth.ClientsLogIn() {
		u, password = c.router.cluster.Directory.Admit(conversation.Name, account, credential)
	}
	if u == nil {
		c.cannotCheck(r, conversation.Name, errUserChanged)
		return
	}
	c.setUser(u)
	c.password = password
	body, done := conversation.Accept()
	if !done {
		c.login = &login{conversation: conversation}
	}
	r.answer(body)
}

func (c *client) refuseLogin(r *request, name auth.Name, rec cluster.Record, cause error) {
	if rec.Account != nil {
		c.router.cluster.Directory.Invalidate(name) // the password may be a new one
	}
	if rec.Provisional {
		c.cannotCheck(r, name, errNoPrimary)
		return
	}
	c.log().Warn("a login failed", zap.Stringer("user", name), zap.Error(cause))
	r.reject(auth.Failed())
}

// cannotCheck ends a login with an error that no client takes for a wrong password.
func (c *client) cannotCheck(r *request, name auth.Name, cause error) {
	says := "the login cannot be checked now, whatever its password; the proxy's log says why"
	switch {
	case errors.Is(cause, cluster.ErrNotShared):
		r.reject(notShared())
		return
	case errors.Is(cause, auth.ErrUnreachable):
		says = "no server can be reached, so the login cannot be checked; the proxy's log says why"
	case errors.Is(cause, errNoPrimary):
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
