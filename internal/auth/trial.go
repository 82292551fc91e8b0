package auth

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// Trial makes an account of what a server says to connections that have logged in with a credential.
// Its caller sends Command, and passes the reply to Take, until Command is nil.
type Trial struct {
	Command []byte
	// Account is complete once Command is nil.
	Account *Account

	secondaryOK bool
	take        func(*command.Reply)
	// roles are those still to be asked about. An external user's certificate or directory may give it some.
	roles       bsonwalk.Walker
	askingRoles bool
}

// NewTrial takes a name with no User for a certificate.
func NewTrial(name Name, credential Credential, secondaryOK bool) *Trial {
	t := &Trial{Account: &Account{name: name, credential: credential}, secondaryOK: secondaryOK}
	if name.DB == External {
		t.ask(bsoncore.NewDocumentBuilder().AppendInt32("connectionStatus", 1), t.takeStatus)
	} else {
		t.ask(usersInfo(name), t.takeUser)
	}
	return t
}

func (t *Trial) ask(question *bsoncore.DocumentBuilder, take func(*command.Reply)) {
	t.Command, t.take = onAdmin(question, t.secondaryOK), take
}

// Take returns an error that wraps ErrRejected if the server refuses the credential.
func (t *Trial) Take(body []byte) error {
	a, reply := t.Account, command.ReplyOf(body)
	t.Command = nil
	switch {
	case reply.OK:
		t.take(reply)
	case t.askingRoles && reply.Code == command.Unauthorized && !reply.LoggedOut(): // it is inherited, so another's answer covers it
		t.askNextRole()
	case isWithheld(reply):
		a.RestrictionsHidden = true
	default:
		return failureOf(reply)
	}
	if a.name.User == "" {
		return errors.New("the server does not say whom the certificate logs in as")
	}
	if listed, isListed := a.credential.(*Listed); isListed && t.Command == nil {
		return listed.complete(a)
	}
	return nil
}

func (t *Trial) takeStatus(reply *command.Reply) {
	info, name := bsonwalk.Lookup(reply.Body, "authInfo").Document(), &t.Account.name
	user := bsonwalk.Lookup(bsonwalk.Lookup(info, "authenticatedUsers").Array(), "0").Document()
	name.User = cmp.Or(string(bsonwalk.Lookup(user, "user").Text()), name.User)
	t.roles = bsonwalk.Fields(slices.Clone(bsonwalk.Lookup(info, "authenticatedUserRoles").Array()))
	t.ask(usersInfo(*name), t.takeUser)
}

func (t *Trial) takeUser(reply *command.Reply) {
	a, user := t.Account, firstUser(reply.Body)
	a.readUser(user)
	a.RestrictionsHidden = a.name.DB != External && !bsonwalk.Lookup(user, "inheritedAuthenticationRestrictions").Present()
	t.askNextRole()
}

func (t *Trial) askNextRole() {
	t.askingRoles = t.roles.Next()
	if t.askingRoles {
		role := bsoncore.BuildDocument(nil, command.Fields(t.roles.Document(), "role"), command.Fields(t.roles.Document(), "db"))
		t.ask(bsoncore.NewDocumentBuilder().AppendDocument("rolesInfo", role).AppendBoolean("showAuthenticationRestrictions", true), t.takeRole)
	}
}

func (t *Trial) takeRole(reply *command.Reply) {
	t.Account.restrictions.read(bsonwalk.Lookup(bsonwalk.Lookup(reply.Body, "roles").Array(), "0").Document())
	t.askNextRole()
}

// Confirm follows a connection's login as the account. A key fits one salt only, but a
// password or a certificate also logs in as a user who has been made again, with other rights.
func (a *Account) Confirm(ctx context.Context, conn *wire.Conn) error {
	if a == nil || a.credential == nil || len(a.id) == 0 {
		return nil
	}
	body, err := conn.Command(ctx, onAdmin(usersInfo(a.name), true))
	if err != nil {
		return err
	}
	if reply := command.ReplyOf(body); !reply.OK && !isWithheld(reply) {
		return failureOf(reply)
	}
	if id := bsonwalk.Lookup(firstUser(body), "userId").Binary(); len(id) > 0 && !bytes.Equal(id, a.id) {
		return fmt.Errorf("%w: the user has been dropped and made again since the client logged in", ErrRejected)
	}
	return nil
}
