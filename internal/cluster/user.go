package cluster

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/internal/route"
)

// User is an identity upstream. Pools and sessions are kept for each.
type User struct {
	Owner    uint64           // of pins, which outlast a User value
	Sessions []route.Sessions // each belongs to the loop at its index

	// These are set for a user that clients log in as.
	Name    auth.Name
	Login   Login
	Account *auth.Account
	Clients atomic.Int64
	// Restrictions follow the latest look-up, since a server applies a change to open connections too.
	Restrictions atomic.Pointer[auth.Restrictions]

	label     string // Name, as text
	id        uint64
	key       atomic.Pointer[key]
	idleSince time.Duration // guarded by Directory.mu
	revoked   atomic.Bool
	mayBeGone atomic.Bool // a login that fails now shows a drop, and not a change of password
}

func (in *Instance) newUser() *User {
	u := &User{id: in.lastUserID.Add(1), Sessions: make([]route.Sessions, len(in.Loops))}
	u.key.Store(new(key))
	return u
}

// key is what a user's connections log in with.
type key struct {
	auth.Credential
	stale bool // the password has changed, and no client has logged in with the new one
}

// KeyIsStale reports whether the user must make do with the connections that it has.
func (u *User) KeyIsStale() bool { return u.key.Load().stale }

// ID is unique among users, for good.
func (u *User) ID() uint64 { return u.id }

// Revoked reports that nothing more may run as this user, for good.
func (u *User) Revoked() bool { return u.revoked.Load() }

// NameOf returns whom a client's requests run as, also as text. Both are empty with no login.
func (v *View) NameOf(u *User) (auth.Name, string) {
	if d := v.Deployment; v.Config.Auth.Mode == config.AuthShared {
		return auth.Name{DB: d.Options.AuthSource, User: d.Options.Username}, d.accountLabel
	}
	return u.Name, u.label
}

// ErrNotShared is the Err of a look-up, in mode shared, of anyone but the URI's account.
var ErrNotShared = errors.New("it is not the URI's account")

// SharedRecord stands in for a look-up in mode shared, where a client may prove that it knows the account's password.
func (d *Deployment) SharedRecord(login Login) Record {
	o := d.Options
	if login.Name != (auth.Name{DB: o.AuthSource, User: o.Username}) || d.sharedAccount == nil {
		return Record{Err: ErrNotShared}
	}
	if plain, isPlain := login.Presented.(auth.Plain); isPlain && !plain.Is(login.Name, o.Password) {
		return Record{Rejected: true}
	}
	return Record{Account: d.sharedAccount}
}

// sharedAccountOf takes some milliseconds. It returns nil unless clients may log in as the URI's account.
func sharedAccountOf(o *uri.Options, cfg *config.Auth) *auth.Account {
	if cfg.Mode != config.AuthShared || o.AuthMechanism == uri.X509 {
		return nil
	}
	return auth.AccountWith(auth.Name{DB: o.AuthSource, User: o.Username}, o.Password)
}

// CredentialOf returns what u's connections log in with, or nil. Only the
// proxy's own commands and mode shared use the URI's account.
func (d *Deployment) CredentialOf(u *User) auth.Credential {
	c := d.cluster
	if u == c.Directory.proxyUser || u == c.Anonymous && c.View().Config.Auth.Mode == config.AuthShared {
		return d.account
	}
	return u.key.Load().Credential
}

// revoke ends a user: its clients are closed between requests, and then its pools.
func (c *Cluster) revoke(u *User) {
	u.revoked.Store(true)
	var left atomic.Int64
	left.Store(int64(len(c.Routers)))
	c.postToAll(func(rt Router) {
		if u.Clients.Load() > 0 {
			rt.CloseClientsOf(u, math.MaxUint16)
		}
		if left.Add(-1) == 0 { // every loop has seen it revoked, so none makes a new pool
			for _, m := range c.View().Members {
				m.Pool.Drop(u)
			}
		}
	})
}

// CopyOf returns the proxy's copy of the very certificate that a client has proved, or nil. It reads files.
func (c *Cluster) CopyOf(proved *x509.Certificate) *auth.Certificate {
	v := c.View()
	holds := func(files *tls.Config) bool {
		return files != nil && len(files.Certificates) > 0 && bytes.Equal(files.Certificates[0].Certificate[0], proved.Raw)
	}
	if o := v.Deployment.Options; v.Config.Auth.Mode == config.AuthShared && o.AuthMechanism == uri.X509 {
		if files, _ := o.TLSConfig(""); holds(files) { // a dial reports a fault in them
			return &auth.Certificate{Pair: &files.Certificates[0]}
		}
	}
	for i, pair := range v.Config.Auth.Pairs {
		files, err := pair.Config()
		if err != nil {
			c.Log.Warn("a renewed TLS file is unusable, so its last good contents stay in use", zap.Error(err))
		}
		if holds(files) {
			return &auth.Certificate{Pair: &files.Certificates[0], File: v.Config.Auth.Certificates[i]}
		}
	}
	return nil
}
