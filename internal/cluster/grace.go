package cluster

import (
	"math"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/auth"
)

// This file lets clients that are logged in outlast a change of their password, as they do on a
// server. They use the connections that their user has, and the new key once a client has brought it.
// All of it runs under Directory.mu.

// passwords are those that a user has had since its first login. They are numbered from 0.
type passwords struct {
	current *auth.Account
	ended   uint16          // how many have had their grace
	changes []time.Duration // when each of the others was replaced
}

func (p *passwords) number() uint16 { return p.ended + uint16(len(p.changes)) }

// beginGrace reports false if the user's clients must go at once.
func (d *Directory) beginGrace(e *entry, next *auth.Account, now time.Duration) bool {
	cfg := &d.cluster.View().Config.Auth
	if cfg.PasswordGrace == 0 || !e.current.SameUser(next) || e.number() == math.MaxUint16-1 {
		return false
	}
	d.cluster.Log.Info("a user's password has changed, or its login is refused now; its clients may stay for auth.passwordGrace", zap.Stringer("user", e.user.Name))
	e.current, e.changes = next, append(e.changes, now)
	e.user.key.Store(&key{e.user.key.Load().Credential, true})
	return true
}

// endGrace closes the clients whose password was replaced by the given time.
func (d *Directory) endGrace(e *entry, replacedBy time.Duration) {
	for u := e.user; u != nil && len(e.changes) > 0 && e.changes[0] <= replacedBy; {
		e.ended, e.changes = e.ended+1, e.changes[1:]
		d.cluster.Log.Info("closing the clients that logged in with an old password", zap.Stringer("user", u.Name))
		first := e.ended
		d.cluster.postToAll(func(rt Router) { rt.CloseClientsOf(u, first) })
	}
}

// lendKey gives the newest key of a user to its clients of PLAIN whose password has been replaced, since each such password has
// an entry of its own. Certificates lend and borrow nothing: they can carry roles, and their entries have no user's name.
func (d *Directory) lendKey(name auth.Name) {
	var lender *entry
	var borrowers []*entry
	for k, e := range d.entries {
		switch {
		case k.name != name || e.user == nil:
		case e.current.IsRetired() && e.login.Presented != nil:
			borrowers = append(borrowers, e)
		case !e.user.KeyIsStale() && (lender == nil || e.latestAt > lender.latestAt):
			lender = e
		}
	}
	for _, e := range borrowers {
		if lender != nil && e.current.SameUser(lender.current) {
			e.user.key.Store(lender.user.key.Load())
			e.user.Restrictions.Store(lender.user.Restrictions.Load())
		}
	}
}
