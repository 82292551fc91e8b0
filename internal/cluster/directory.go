package cluster

import (
	"cmp"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/sdam"
)

// How long a look-up is believed. A changed password must stop new logins
// within 5 s, and a user who has just been made should not be turned away.
const (
	accountFresh = 2 * time.Second
	absenceFresh = 250 * time.Millisecond
)

// Directory is a cluster's users, for all loops.
type Directory struct {
	cluster   *Cluster
	proxyUser *User // the URI's account, for the proxy's own commands; no client's request runs as it
	Throttle  auth.Throttle

	mu      sync.Mutex
	entries map[auth.Name]*entry
	listed  map[auth.Name]*auth.Listed // nil except in mode users
}

// Record is the result of a look-up.
type Record struct {
	Account *auth.Account
	// Provisional marks a secondary's word, which can let a client in but
	// cannot prove a password wrong.
	Provisional bool
	Err         error
}

type entry struct {
	Record
	stored, expires time.Duration
	waiting         []func(Record) // for the one look-up under way
	outdated        bool           // that look-up may have missed a change
	later           []func(Record) // came after that change, so they wait for the next look-up
	user            *User          // nil until a client has logged in
	passwords
}

func newDirectory(c *Cluster, cfg *config.Auth) *Directory {
	d := &Directory{cluster: c, proxyUser: c.Instance.newUser(), entries: map[auth.Name]*entry{}}
	d.list(cfg)
	return d
}

func (d *Directory) now() time.Duration { return d.cluster.Instance.Loops[0].Now() }

// list takes the config's users.
func (d *Directory) list(cfg *config.Auth) {
	if cfg.Mode != config.AuthUsers {
		return
	}
	listed := map[auth.Name]*auth.Listed{}
	for _, u := range cfg.Users {
		name := auth.Name{DB: u.Database, User: u.Name}
		listed[name] = auth.NewListed(name, u.Password.Reveal())
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.listed = listed
}

// LookUp calls done on the given loop, perhaps before it returns. All who ask at once share one look-up.
func (d *Directory) LookUp(loop int, name auth.Name, done func(Record)) {
	d.mu.Lock()
	e := d.entries[name]
	if e == nil {
		e = new(entry)
		d.entries[name] = e
	}
	if rec := e.Record; d.now() < e.expires {
		d.mu.Unlock()
		done(rec)
		return
	}
	first, queue := len(e.waiting) == 0, &e.waiting
	if e.outdated {
		queue = &e.later
	}
	*queue = append(*queue, func(rec Record) { d.cluster.post(loop, func(Router) { done(rec) }) })
	d.mu.Unlock()
	if first {
		d.fetch(loop, name, true)
	}
}

func (d *Directory) fetch(loop int, name auth.Name, anyMember bool) {
	began, secondaryOK := d.now(), anyMember && d.cluster.View().Description.Type == sdam.ReplicaSetNoPrimary
	d.query(loop, name, secondaryOK, func(account *auth.Account, err error) {
		if stored, awaited := d.store(name, Record{account, secondaryOK, err}, began, d.now()); awaited {
			d.fetch(loop, name, stored)
		}
	})
}

func (d *Directory) query(loop int, name auth.Name, secondaryOK bool, done func(*auth.Account, error)) {
	d.mu.Lock()
	listed, fromList := d.listed[name], d.listed != nil
	d.mu.Unlock()
	switch {
	case !name.Possible(), fromList && listed == nil:
		done(nil, nil)
	case !fromList:
		d.ask(d.cluster.Routers[loop], name, secondaryOK, done)
	default:
		trial := d.cluster.Instance.newUser() // so that it gets a new connection
		trial.key.Store(&key{Credential: listed})
		d.cluster.Routers[loop].Call(trial, auth.TrialCommand(secondaryOK), "", func(reply []byte) {
			d.cluster.revoke(trial)
			done(listed.ParseTrial(reply))
		})
	}
}

// ask gets a user's credentials from the server, and then the mechanisms that it takes for them.
func (d *Directory) ask(rt Router, name auth.Name, secondaryOK bool, done func(*auth.Account, error)) {
	rt.Call(d.proxyUser, auth.LookUpCommand(name, secondaryOK), "", func(reply []byte) {
		account, err := auth.ParseLookUp(name, reply)
		if account == nil {
			done(nil, err)
			return
		}
		rt.Call(d.proxyUser, auth.MechanismsCommand(name, secondaryOK), "", func(reply []byte) {
			if err := account.TakeMechanisms(reply); err != nil {
				done(nil, err)
			} else {
				done(account, nil)
			}
		})
	})
}

// store ends a look-up, unless the record is a secondary's bad news, which only the primary can confirm.
// awaited says that some still wait, so another look-up must follow.
func (d *Directory) store(name auth.Name, rec Record, began, now time.Duration) (stored, awaited bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	e := d.entries[name]
	changed := rec.Err == nil && e.user != nil && !e.current.Same(rec.Account)
	if rec.Provisional && rec.Err == nil && (changed || rec.Account == nil) {
		return false, true
	}
	if changed && !d.beginGrace(e, rec.Account, now) {
		d.cluster.Log.Info("a user was dropped or its password changed, so its clients must log in again", zap.Stringer("user", name))
		d.cluster.revoke(e.user)
		e.user = nil
	}
	if e.user != nil && rec.Account != nil {
		e.user.Restrictions.Store(rec.Account.Restrictions())
	}
	e.Record, e.stored, e.expires = rec, now, began+accountFresh
	if rec.Account == nil {
		e.expires = began + absenceFresh
	}
	if e.outdated {
		e.expires = 0
	}
	for _, done := range e.waiting {
		done(rec)
	}
	e.waiting, e.later, e.outdated = e.later, nil, false
	return true, len(e.waiting) > 0
}

// Invalidate makes the next look-up of a user ask the server.
func (d *Directory) Invalidate(name auth.Name) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if e := d.entries[name]; e != nil {
		e.invalidate()
	}
}

func (e *entry) invalidate() { e.expires, e.outdated = 0, len(e.waiting) > 0 }

// Recheck looks again at a user whose key may be out of date.
func (d *Directory) Recheck(loop int, name auth.Name) {
	d.Invalidate(name)
	d.LookUp(loop, name, func(Record) {})
}

// InvalidateAll is Invalidate for every user. It returns those who have logged in, or may be about to.
func (d *Directory) InvalidateAll() (active []auth.Name) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name, e := range d.entries {
		e.invalidate()
		if e.user != nil || e.Account != nil || e.outdated {
			active = append(active, name)
		}
	}
	return active
}

// Admit returns the user that a proven client now is, and the number of its password. The user is nil if the account has changed meanwhile.
func (d *Directory) Admit(name auth.Name, account *auth.Account, credential auth.Credential) (_ *User, password uint16) {
	d.mu.Lock()
	defer d.mu.Unlock()
	e := d.entries[name]
	if e == nil || e.Err == nil && !e.Account.Same(account) || e.user != nil && !e.current.Same(account) {
		return nil, 0
	}
	if e.user == nil {
		e.user = d.cluster.Instance.newUser()
		e.user.Name, e.user.Account, e.user.Owner, e.passwords = name, account, account.Owner(), passwords{current: account}
		e.user.label = name.String()
		e.user.Restrictions.Store(cmp.Or(e.Account, account).Restrictions())
	}
	if k := e.user.key.Load(); k.Credential == nil || k.stale {
		e.user.key.Store(&key{Credential: credential})
	}
	e.user.Clients.Add(1)
	e.user.idleSince = 0
	return e.user, e.number()
}

// entryGrace keeps an entry for the logins that are between its look-up and Admit.
const entryGrace = 10 * time.Second

// Sweep revokes idle users and forgets old look-ups.
func (d *Directory) Sweep(now time.Duration, cfg *config.Auth) {
	d.Throttle.Forget(now)
	d.mu.Lock()
	defer d.mu.Unlock()
	for name, e := range d.entries {
		d.endGrace(e, now-cfg.PasswordGrace)
		switch u := e.user; {
		case u == nil:
			if len(e.waiting) == 0 && (e.Account == nil && now >= e.expires || now >= e.stored+entryGrace) {
				delete(d.entries, name)
			}
		case u.Clients.Load() > 0:
		case u.idleSince == 0:
			u.idleSince = now
		case now-u.idleSince >= cfg.IdleTimeout:
			d.cluster.revoke(u)
			e.user = nil
		}
	}
}

// users counts those who have pools.
func (d *Directory) users() (n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, e := range d.entries {
		if e.user != nil {
			n++
		}
	}
	return n
}

// ProxyUser returns the one that the proxy's own commands run as.
func (d *Directory) ProxyUser() *User { return d.proxyUser }
