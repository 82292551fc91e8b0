package proxy

import (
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

// directory is a cluster's users, for all loops.
type directory struct {
	cluster *cluster
	agent   *user // looks users up; no client's request runs as it
	brake   auth.Brake

	mu      sync.Mutex
	entries map[auth.Name]*entry
	listed  map[auth.Name]*auth.Listed // nil except in mode users
}

// record is the result of a look-up.
type record struct {
	account *auth.Account
	// provisional marks a secondary's word, which can let a client in but
	// cannot prove a password wrong.
	provisional bool
	err         error
}

type entry struct {
	record
	stored, expires time.Duration
	waiting         []func(record) // for the one look-up under way
	outdated        bool           // that look-up may have missed a change
	later           []func(record) // came after that change, so they wait for the next look-up
	user            *user          // nil until a client has logged in
}

func newDirectory(c *cluster, cfg *config.Auth) *directory {
	d := &directory{cluster: c, agent: c.proxy.newUser(), entries: map[auth.Name]*entry{}}
	d.list(cfg)
	return d
}

// list takes the config's users.
func (d *directory) list(cfg *config.Auth) {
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

// lookUp calls done on rt's loop, perhaps before it returns. All who ask at once share one look-up.
func (d *directory) lookUp(rt *router, name auth.Name, done func(record)) {
	d.mu.Lock()
	e := d.entries[name]
	if e == nil {
		e = new(entry)
		d.entries[name] = e
	}
	if rec := e.record; rt.loop.Now() < e.expires {
		d.mu.Unlock()
		done(rec)
		return
	}
	first, queue := len(e.waiting) == 0, &e.waiting
	if e.outdated {
		queue = &e.later
	}
	*queue = append(*queue, func(rec record) { rt.loop.Post(func() { done(rec) }) })
	d.mu.Unlock()
	if first {
		d.fetch(rt, name, true)
	}
}

func (d *directory) fetch(rt *router, name auth.Name, anyMember bool) {
	began, secondaryOK := rt.loop.Now(), anyMember && rt.view.description.Type == sdam.ReplicaSetNoPrimary
	d.query(rt, name, secondaryOK, func(account *auth.Account, err error) {
		if stored, awaited := d.store(name, record{account, secondaryOK, err}, began, rt.loop.Now()); awaited {
			d.fetch(rt, name, stored)
		}
	})
}

func (d *directory) query(rt *router, name auth.Name, secondaryOK bool, done func(*auth.Account, error)) {
	d.mu.Lock()
	listed, fromList := d.listed[name], d.listed != nil
	d.mu.Unlock()
	switch {
	case !name.Possible(), fromList && listed == nil:
		done(nil, nil)
	case !fromList:
		rt.call(d.agent, auth.LookUpCommand(name, secondaryOK), "", func(reply []byte) { done(auth.ParseLookUp(name, reply)) })
	default:
		trial := rt.proxy.newUser() // so that it gets a new connection
		trial.credential = listed
		rt.call(trial, auth.TrialCommand(secondaryOK), "", func(reply []byte) {
			d.cluster.retire(trial)
			done(listed.ParseTrial(reply))
		})
	}
}

// store ends a look-up, unless the record is a secondary's bad news, which only the primary can confirm.
// awaited says that some still wait, so another look-up must follow.
func (d *directory) store(name auth.Name, rec record, began, now time.Duration) (stored, awaited bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	e := d.entries[name]
	changed := rec.err == nil && e.user != nil && !e.user.account.Same(rec.account)
	if rec.provisional && rec.err == nil && (changed || rec.account == nil) {
		return false, true
	}
	if changed {
		d.cluster.log.Info("a user was dropped or its password changed, so its clients must log in again", zap.Stringer("user", name))
		d.cluster.retire(e.user)
		e.user = nil
	}
	e.record, e.stored, e.expires = rec, now, began+accountFresh
	if rec.account == nil {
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

// doubt makes the next look-up of a user ask the server.
func (d *directory) doubt(name auth.Name) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if e := d.entries[name]; e != nil {
		e.doubt()
	}
}

func (e *entry) doubt() { e.expires, e.outdated = 0, len(e.waiting) > 0 }

// recheck looks again at a user whose key may be void.
func (d *directory) recheck(rt *router, name auth.Name) {
	d.doubt(name)
	d.lookUp(rt, name, func(record) {})
}

// doubtAll is doubt for every user. It returns those who have logged in, or may be about to.
func (d *directory) doubtAll() (active []auth.Name) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name, e := range d.entries {
		if e.doubt(); e.user != nil || e.account != nil || e.outdated {
			active = append(active, name)
		}
	}
	return active
}

// admit returns the user that a proven client now is, or nil if the account has changed meanwhile.
func (d *directory) admit(name auth.Name, account *auth.Account, credential auth.Credential) *user {
	d.mu.Lock()
	defer d.mu.Unlock()
	e := d.entries[name]
	if e == nil || e.err == nil && !e.account.Same(account) || e.user != nil && !e.user.account.Same(account) {
		return nil
	}
	if e.user == nil {
		e.user = d.cluster.proxy.newUser()
		e.user.name, e.user.account, e.user.owner, e.user.credential = name, account, account.Owner(), credential
	}
	e.user.clients.Add(1)
	e.user.idleSince = 0
	return e.user
}

// entryGrace keeps an entry for the logins that are between its look-up and admit.
const entryGrace = 10 * time.Second

// sweep retires idle users and forgets old look-ups.
func (d *directory) sweep(now, idleTimeout time.Duration) {
	d.brake.Forget(now)
	d.mu.Lock()
	defer d.mu.Unlock()
	for name, e := range d.entries {
		switch u := e.user; {
		case u == nil:
			if len(e.waiting) == 0 && (e.account == nil && now >= e.expires || now >= e.stored+entryGrace) {
				delete(d.entries, name)
			}
		case u.clients.Load() > 0:
		case u.idleSince == 0:
			u.idleSince = now
		case now-u.idleSince >= idleTimeout:
			d.cluster.retire(u)
			e.user = nil
		}
	}
}

// users counts those who have pools.
func (d *directory) users() (n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, e := range d.entries {
		if e.user != nil {
			n++
		}
	}
	return n
}
