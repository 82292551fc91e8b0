package cluster

import (
	"crypto/sha256"
	"errors"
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
	// accountRecent is for a login that has had its challenge, and so cannot be relayed any more.
	accountRecent = 4 * time.Second
)

// Directory is a cluster's users, for all loops.
type Directory struct {
	cluster   *Cluster
	proxyUser *User // the URI's account, for the proxy's own commands; no client's request runs as it
	Throttle  auth.Throttle

	mu      sync.Mutex
	entries map[loginKey]*entry
	listed  map[auth.Name]*auth.Listed // in mode users
	relays  relays
}

// Login is whom a client wants to log in as.
type Login struct {
	Name      auth.Name      // it has no User for a certificate
	Presented auth.Presented // nil for SCRAM
}

func (l Login) String() string {
	if pair := auth.PairOf(l.Presented); pair != nil {
		return auth.Name{DB: auth.External, User: pair.Leaf.Subject.String()}.String()
	}
	return l.Name.String()
}

type loginKey struct {
	name      auth.Name
	presented [sha256.Size]byte
}

func (l Login) key() loginKey {
	if l.Presented == nil {
		return loginKey{name: l.Name}
	}
	return loginKey{l.Name, l.Presented.Digest()}
}

// Record is the result of a look-up.
type Record struct {
	Account *auth.Account
	// Provisional marks a secondary's word, which can let a client in but
	// cannot prove a password wrong.
	Provisional bool
	// Rejected says that a server has refused what the proxy tried to log in with. The user may well exist.
	Rejected bool
	Err      error

	// These come with ErrStranger: what the server offers the user, and the account as it was a moment ago, or nil.
	Mechanisms []string
	Recent     *auth.Account
}

// ErrStranger is the Err of a user whose login must be relayed, since the proxy has nobody to ask as.
var ErrStranger = errors.New("no connection of the user's can be asked")

type entry struct {
	Record
	login           Login
	stored, expires time.Duration
	invalidated     time.Duration
	// latest is the account in the last look-up that had a verdict, which began at latestAt.
	latest   *auth.Account
	latestAt time.Duration
	waiting  []func(Record) // for the one look-up under way
	outdated bool           // that look-up may have missed a change
	later    []func(Record) // came after that change, so they wait for the next look-up
	user     *User          // nil until a client has logged in
	passwords
}

func newDirectory(c *Cluster, cfg *config.Auth) *Directory {
	d := &Directory{cluster: c, proxyUser: c.Instance.newUser(), entries: map[loginKey]*entry{}}
	d.list(cfg)
	return d
}

func (d *Directory) now() time.Duration { return d.cluster.Instance.Loops[0].Now() }

// list takes the config's users.
func (d *Directory) list(cfg *config.Auth) {
	listed := auth.List(cfg.Users)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.listed = listed
}

// entryFor is called under mu.
func (d *Directory) entryFor(login Login) *entry {
	key := login.key()
	if d.entries[key] == nil {
		d.entries[key] = new(entry)
	}
	d.entries[key].login = login
	return d.entries[key]
}

// LookUp calls done on the given loop, perhaps before it returns. All who ask at once share one look-up.
func (d *Directory) LookUp(loop int, login Login, done func(Record)) {
	d.mu.Lock()
	e := d.entryFor(login)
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
		d.fetch(loop, e, true)
	}
}

func (d *Directory) fetch(loop int, e *entry, anyMember bool) {
	began, v := d.now(), d.cluster.View()
	d.mu.Lock()
	q := &inquiry{Login: e.login, cluster: d.cluster, router: d.cluster.Routers[loop], settings: &v.Config.Auth, listed: d.listed[e.login.Name],
		user: e.user, patience: ownPatience, secondaryOK: anyMember && v.Description.Type == sdam.ReplicaSetNoPrimary}
	d.mu.Unlock()
	q.done = func(rec Record) {
		rec.Provisional = q.secondaryOK
		if stored, awaited := d.answer(e, rec, began); awaited {
			d.fetch(loop, e, stored)
		}
	}
	q.begin()
}

// answer ends a look-up, unless the record is a secondary's bad news, which only the primary can confirm.
// awaited says that some still wait, so another look-up must follow.
func (d *Directory) answer(e *entry, rec Record, began time.Duration) (stored, awaited bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if e.needsConfirming(rec) {
		return false, true
	}
	d.store(e, rec, began)
	if e.outdated {
		e.expires = 0
	}
	for _, done := range e.waiting {
		done(e.Record)
	}
	e.waiting, e.later, e.outdated = e.later, nil, false
	return true, len(e.waiting) > 0
}

func (r *Record) hasVerdict() bool { return r.Err == nil || r.Rejected }

func (e *entry) needsConfirming(rec Record) bool {
	return rec.Provisional && rec.hasVerdict() && (rec.Account == nil || e.user != nil && !e.current.Same(rec.Account))
}

// store is called under mu. A look-up and a relayed login can overtake each other, and the later question counts.
func (d *Directory) store(e *entry, rec Record, began time.Duration) {
	now := d.now()
	if began < e.latestAt || !rec.hasVerdict() && e.knows(now) {
		return
	}
	if rec.hasVerdict() {
		e.latest, e.latestAt = rec.Account, began
		d.follow(e, rec, now)
	}
	e.Record, e.stored, e.expires = rec, now, began+absenceFresh
	switch {
	case rec.Account != nil:
		e.expires = began + accountFresh
	case errors.Is(rec.Err, ErrStranger):
		e.expires = now + absenceFresh // a relayed login is never out of date
		if now-e.latestAt < accountRecent && e.invalidated <= e.latestAt {
			e.Recent = e.latest
		}
	}
	d.relays.dispatch(d)
}

func (e *entry) knows(now time.Duration) bool { return e != nil && e.Account != nil && now < e.expires }

// follow applies a verdict to the user that clients have logged in as.
func (d *Directory) follow(e *entry, rec Record, now time.Duration) {
	u, next := e.user, rec.Account
	if u == nil {
		return
	}
	if rec.Rejected && !u.mayBeGone.Load() {
		next = e.current.Retired()
	}
	if !e.current.Same(next) && !d.beginGrace(e, next, now) {
		d.cluster.Log.Info("a user was dropped or its password changed, so its clients must log in again", zap.Stringer("user", u.Name))
		d.cluster.revoke(u)
		e.user = nil
		return
	}
	if rec.Account == nil {
		d.lendKey(u.Name)
		return
	}
	u.mayBeGone.Store(false)
	u.Restrictions.Store(rec.Account.Restrictions())
	if tried := rec.Account.Credential(); tried != nil {
		u.key.Store(&key{Credential: tried})
	}
}

// Invalidate makes the next look-up of a user ask the server.
func (d *Directory) Invalidate(login Login) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if e := d.entries[login.key()]; e != nil {
		e.expires, e.outdated = 0, len(e.waiting) > 0
	}
}

// Recheck looks again at a user whose key may be out of date.
func (d *Directory) Recheck(loop int, u *User) {
	d.Invalidate(u.Login)
	d.LookUp(loop, u.Login, func(Record) {})
}

// LoggedOut is Recheck for a user whose connection a server has logged out, as it does after a drop.
func (d *Directory) LoggedOut(loop int, u *User) {
	if !u.mayBeGone.Swap(true) {
		d.Recheck(loop, u)
	}
}

// InvalidateAll follows a change that may concern any user. It returns those who have logged in, or may be about to.
// If the cluster has moved, a key that no longer fits is no sign of a mere change of password.
func (d *Directory) InvalidateAll(moved bool) (active []Login) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.now()
	for _, e := range d.entries {
		e.expires, e.outdated, e.invalidated = 0, len(e.waiting) > 0, now
		if moved && e.user != nil {
			e.user.mayBeGone.Store(true)
		}
		if e.user != nil || e.latest != nil || e.outdated {
			active = append(active, e.login)
		}
	}
	return active
}

// Admit returns the user that a proven client now is, and the number of its password. The user is nil if the account has changed meanwhile.
func (d *Directory) Admit(login Login, account *auth.Account, credential auth.Credential) (_ *User, password uint16) {
	d.mu.Lock()
	defer d.mu.Unlock()
	e := d.entries[login.key()]
	if e == nil || !e.latest.Same(account) || e.user != nil && !e.current.Same(account) {
		return nil, 0
	}
	if e.user == nil {
		u := d.cluster.Instance.newUser()
		u.Name, u.Login, u.Account, u.Owner, u.label = account.Name(), login, account, account.Owner(), account.Name().String()
		u.Restrictions.Store(e.latest.Restrictions())
		e.user, e.passwords = u, passwords{current: account}
	}
	if k := e.user.key.Load(); k.Credential == nil || k.stale {
		e.user.key.Store(&key{Credential: credential})
		d.lendKey(e.user.Name)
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
	d.relays.dispatch(d)
	for name, e := range d.entries {
		d.endGrace(e, now-cfg.PasswordGrace)
		switch u := e.user; {
		case u == nil:
			if len(e.waiting) == 0 && (e.latest == nil && now >= e.expires || now >= e.stored+entryGrace) {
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
