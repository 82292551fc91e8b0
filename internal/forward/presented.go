package forward

import (
	"cmp"
	"errors"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// This file serves the logins of one step, X.509 and PLAIN. The directory tries each at a server.

var errOtherSubject = errors.New("the user that it names is not its certificate's")

func (c *client) logInByCertificate(r *request) {
	named := string(bsonwalk.Lookup(r.cmd.Body, "user").Text())
	switch v := c.router.view; {
	case string(r.cmd.DB) != auth.External:
		r.reject(command.Errorf(command.ProtocolError, "a login by certificate must use the database $external"))
	case v.Config.Auth.Mode == config.AuthShared:
		c.logInAsSharedCertificate(r, named)
	case c.certificate == nil:
		const cause = "to log in by certificate, a client must present one over TLS of which the proxy has a copy, with its key, in auth.certificates"
		c.log().Warn("a login failed", zap.String("error", cause))
		r.reject(command.Errorf(command.AuthenticationFailed, cause))
	default:
		c.present(r, cluster.Login{Name: auth.Name{DB: auth.External}, Presented: *c.certificate}, named, func() []byte { return auth.Authenticated(c.user.Name.User) })
	}
}

func (c *client) logInAsSharedCertificate(r *request, named string) {
	account := c.router.view.Deployment.Options.Username // it may be left to the certificate
	if c.certificate == nil || named != "" && account != "" && named != account {
		r.reject(notShared())
		return
	}
	r.answer(auth.Authenticated(cmp.Or(account, named, c.certificate.Pair.Leaf.Subject.String())))
}

func (c *client) logInPlainly(r *request) {
	plain, err := auth.ParsePlain(r.cmd.Body, r.cmd.DB)
	switch v := c.router.view; {
	case !c.private:
		r.reject(command.Errorf(command.MechanismUnavailable, "PLAIN sends the password unencrypted, so the proxy takes it only over TLS, loopback or a Unix socket"))
	case v.Config.Auth.KeepsUsers() && !v.ReachedPrivately():
		r.reject(command.Errorf(command.MechanismUnavailable, "%v", auth.ErrOverheard))
	case err != nil:
		r.reject(err)
	default:
		c.present(r, cluster.Login{Name: plain.Name, Presented: plain}, "", func() []byte { return auth.Done(r.cmd.Body) })
	}
}

// present ends such a login. named is empty, or the user that a certificate must be.
func (c *client) present(r *request, l cluster.Login, named string, reply func() []byte) {
	c.converse(nil)
	c.lookUp(r, l, func(rec cluster.Record) {
		var fault error
		switch account := rec.Account; {
		case rec.Err != nil:
			c.cannotCheck(r, l.Name, rec.Err)
			return
		case account == nil:
			fault = errNotListed
		case named != "" && named != account.Name().User:
			fault = errOtherSubject
		default:
			fault = account.Allows(c.peer.Addr(), c.router.serverAddresses())
		}
		c.judge(r, l, rec, fault, func() {
			if err := c.mayLogInAs(rec.Account.Name()); err != nil {
				r.reject(err)
				return
			}
			became := c.become(r, l, rec.Account, l.Presented)
			if became {
				r.answer(reply())
			}
		})
	})
}
