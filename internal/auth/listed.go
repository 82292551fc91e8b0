package auth

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
)

// Listed is a user from the config file, with one password or two. Clients are
// checked against the one that a server has accepted in a trial.
type Listed struct {
	name      Name
	passwords []listedPassword
	accepted  atomic.Int32 // the index of the last that was
}

type listedPassword struct {
	*Password
	verifiers [mechanisms]*verifier
}

// List takes some milliseconds for each password.
func List(users []config.User) map[Name]*Listed {
	all := map[Name]*Listed{}
	for _, u := range users {
		name := Name{DB: u.Database, User: u.Name}
		if all[name] == nil {
			all[name] = &Listed{name: name}
		}
		all[name].passwords = append(all[name].passwords, newListedPassword(name, u.Password.Reveal()))
	}
	return all
}

func newListedPassword(name Name, secret string) listedPassword {
	p := listedPassword{Password: NewPassword(name, secret, "")}
	for m := range mechanisms {
		if k, err := p.derive(m, ownSalt(name, m), traits[m].iterations); err == nil {
			p.verifiers[m] = &k.verifier
		}
	}
	return p
}

// AccountWith returns an account that clients can prove themselves against, with no trial. It takes some milliseconds.
func AccountWith(name Name, secret string) *Account {
	return &Account{name: name, verifiers: newListedPassword(name, secret).verifiers}
}

// Has reports whether a client's password is among the user's. l may be nil.
func (l *Listed) Has(p Plain) bool {
	return l != nil && slices.ContainsFunc(l.passwords, func(listed listedPassword) bool { return p.Is(l.name, listed.secret) })
}

// Credentials returns what the user's clients may log in with. An external user's is PLAIN.
func (l *Listed) Credentials() (all []Credential) {
	if l.name.DB != External {
		return []Credential{l}
	}
	for _, p := range l.passwords {
		all = append(all, Plain{l.name, config.Secret(p.secret)})
	}
	return all
}

// HelloFields asks which mechanisms the user has.
func (l *Listed) HelloFields() []bsoncore.Element { return l.passwords[0].HelloFields() }

// LogIn tries first the password that was accepted last.
func (l *Listed) LogIn(ctx context.Context, conn *wire.Conn, hello []byte) (err error) {
	first := int(l.accepted.Load())
	for i := range l.passwords {
		next := (first + i) % len(l.passwords)
		err = l.passwords[next].LogIn(ctx, conn, hello)
		if err == nil {
			l.accepted.Store(int32(next))
		}
		if !errors.Is(err, ErrRejected) {
			break
		}
	}
	return err
}

// complete follows a trial. Where a service shows no userId, the salt stands in: it too is new for a user who is made again.
func (l *Listed) complete(a *Account) error {
	password := l.passwords[l.accepted.Load()]
	k := password.accepted.Load()
	if k == nil {
		return errors.New("the trial has not logged in")
	}
	a.verifiers, a.credential = password.verifiers, k
	if len(a.id) == 0 {
		a.id = k.salt
	}
	return nil
}
