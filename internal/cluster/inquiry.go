package cluster

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/sdam"
)

// inquiry is one look-up at the servers, in the way that the mode has for the login. It belongs to its router's loop.
type inquiry struct {
	Login
	cluster     *Cluster
	router      Router
	settings    *config.Auth
	listed      *auth.Listed  // nil unless mode users lists the name
	user        *User         // nil unless clients have logged in so
	patience    time.Duration // for a question on that user's connections
	secondaryOK bool
	done        func(Record)
}

// ownPatience is for a login that could be relayed instead. The user's connections may all be taken by its requests.
const ownPatience = time.Second

func (q *inquiry) begin() {
	switch presented := q.Presented.(type) {
	case auth.Certificate:
		q.tryIf(slices.Contains(q.settings.Certificates, presented.File), presented)
	case auth.Plain:
		q.tryPlain(presented)
	default:
		q.findVerifiers()
	}
}

func (q *inquiry) findVerifiers() {
	switch mode := q.settings.Mode; {
	case !q.Name.Possible() || q.Name.DB == auth.External:
		q.done(Record{})
	case mode == config.AuthUsers:
		q.tryIf(q.listed != nil, q.listed)
	case mode == config.AuthLookup:
		q.lookUp(q.cluster.Directory.proxyUser, func(account *auth.Account, err error) { q.done(Record{Account: account, Err: err}) })
	case q.user == nil:
		q.stranger(false)
	default:
		q.lookUp(q.user, func(account *auth.Account, err error) {
			if account == nil {
				q.stranger(errors.Is(err, auth.ErrRejected))
			} else {
				q.done(Record{Account: account})
			}
		})
	}
}

func (q *inquiry) call(as *User, body []byte, callback func(reply []byte)) {
	if as == q.user {
		body = command.With(body, bsoncore.AppendInt32Element(nil, "maxTimeMS", int32(q.patience.Milliseconds())))
	}
	q.router.Call(as, body, "", callback)
}

// lookUp gets a user's credentials from the server, and then the mechanisms that it takes for them.
func (q *inquiry) lookUp(as *User, then func(*auth.Account, error)) {
	q.call(as, auth.LookUpCommand(q.Name, q.secondaryOK), func(reply []byte) {
		account, err := auth.ParseLookUp(q.Name, reply)
		if account == nil {
			then(nil, err)
			return
		}
		q.call(as, auth.MechanismsCommand(q.Name, q.secondaryOK), func(reply []byte) {
			if err := account.TakeMechanisms(reply); err != nil {
				then(nil, err)
			} else {
				then(account, nil)
			}
		})
	})
}

// stranger ends with what a server tells anyone of the user.
func (q *inquiry) stranger(rejected bool) {
	q.askAnyone(func(mechanisms []string, err error) {
		q.done(Record{Err: cmp.Or(err, ErrStranger), Mechanisms: mechanisms, Rejected: rejected && err == nil})
	})
}

// askAnyone also notes that a user who has clients is gone.
func (q *inquiry) askAnyone(then func(mechanisms []string, err error)) {
	q.call(q.cluster.Anonymous, auth.MechanismsCommand(q.Name, q.secondaryOK), func(reply []byte) {
		mechanisms, exists, err := auth.ParseMechanisms(reply)
		if err == nil && !exists && q.user != nil && q.user.Account.IsStored() && !q.secondaryOK {
			q.user.mayBeGone.Store(true)
		}
		then(mechanisms, err)
	})
}

// tryPlain lets in only those whom the mode would let in by SCRAM. In mode lookup, the account's rights can be an allow-list.
func (q *inquiry) tryPlain(plain auth.Plain) {
	switch mode := q.settings.Mode; {
	case mode == config.AuthLookup && q.Name.Possible():
		q.call(q.cluster.Directory.proxyUser, auth.LookUpCommand(q.Name, q.secondaryOK), func(reply []byte) {
			if _, err := auth.ParseLookUp(q.Name, reply); err != nil && !errors.Is(err, auth.ErrHidden) {
				q.done(Record{Err: err})
			} else {
				q.tryIf(true, plain)
			}
		})
	default:
		q.tryIf(q.Name.Possible() && (mode != config.AuthUsers || q.listed.Has(plain)), plain)
	}
}

func (q *inquiry) tryIf(allowed bool, credential auth.Credential) {
	if !allowed {
		q.done(Record{})
		return
	}
	as := q.cluster.Instance.newUser() // so that it gets a new connection
	as.key.Store(&key{Credential: credential})
	q.try(as, auth.NewTrial(q.Name, credential, q.secondaryOK))
}

func (q *inquiry) try(as *User, trial *auth.Trial) {
	q.call(as, trial.Command, func(reply []byte) {
		err := trial.Take(reply)
		if err == nil && trial.Command != nil {
			q.try(as, trial)
			return
		}
		q.cluster.revoke(as)
		switch {
		case err == nil:
			q.done(Record{Account: trial.Account})
		case !errors.Is(err, auth.ErrRejected):
			q.done(Record{Err: err})
		case q.user == nil:
			q.done(Record{Rejected: true})
		default:
			q.tellDropFromChange()
		}
	})
}

// tellDropFromChange follows a rejection. The connections of a user who was dropped turn out to be logged out.
func (q *inquiry) tellDropFromChange() {
	q.Name = q.user.Name
	q.call(q.user, auth.LookUpCommand(q.Name, q.secondaryOK), func([]byte) {
		q.askAnyone(func([]string, error) { q.done(Record{Rejected: true}) })
	})
}

// AwaitUser is the look-up of a login that has had its challenge, and so cannot be relayed any more.
// It waits for one of the user's connections for as long as a request could be held.
func (d *Directory) AwaitUser(loop int, name auth.Name, done func(Record)) {
	began, v := d.now(), d.cluster.View()
	q := &inquiry{Login: Login{Name: name}, cluster: d.cluster, router: d.cluster.Routers[loop], patience: v.HoldLimit(),
		secondaryOK: v.Description.Type == sdam.ReplicaSetNoPrimary}
	d.mu.Lock()
	q.user = d.entryFor(q.Login).user
	d.mu.Unlock()
	if q.user == nil {
		done(Record{Err: ErrStranger})
		return
	}
	q.lookUp(q.user, func(account *auth.Account, err error) {
		if account == nil {
			done(Record{Err: cmp.Or(err, ErrStranger)})
		} else {
			done(d.learn(v.Deployment, Record{Account: account, Provisional: q.secondaryOK}, began))
		}
	})
}
