package auth

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// Account is what is known of a user at one moment. A nil Account is a user who does not exist.
type Account struct {
	name         Name
	id           []byte // differs for a user who was dropped and made again
	verifiers    [mechanisms]*verifier
	turnedOff    [mechanisms]bool // the user has it, but the server does not take it
	restrictions Restrictions
	credential   Credential // logs in upstream, unless a client's proof must bring the key
	retired      bool       // see Retired
	// RestrictionsHidden says that the service would not show them.
	RestrictionsHidden bool
}

// Name returns the name that the server knows the user by.
func (a *Account) Name() Name { return a.name }

// Credential returns what has logged in as the user in a trial, or nil if the account comes from a look-up.
func (a *Account) Credential() Credential { return a.credential }

// Retired returns the same user after a change to a password that is not known.
func (a *Account) Retired() *Account { return &Account{name: a.name, id: a.id, retired: true} }

// IsRetired reports whether it comes from Retired.
func (a *Account) IsRetired() bool { return a.retired }

// IsStored reports whether the server keeps a record of the user. It need not for an external one.
func (a *Account) IsStored() bool { return a.name.DB != External || len(a.id) > 0 }

// Allows returns an error, for the log, unless one of the servers would let the user in from the client's address.
func (a *Account) Allows(client netip.Addr, servers []netip.Addr) error {
	if a.restrictions.allowAny(client, servers) {
		return nil
	}
	return fmt.Errorf("the user's authenticationRestrictions forbid this address on the servers at %v", servers)
}

// Same reports whether both are the same user with the same password.
func (a *Account) Same(b *Account) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.name == b.name && a.retired == b.retired && bytes.Equal(a.id, b.id) && slices.EqualFunc(a.verifiers[:], b.verifiers[:], func(v, w *verifier) bool {
		return v == w || v != nil && w != nil && bytes.Equal(v.storedKey, w.storedKey)
	})
}

// SameUser reports whether b is the same user, whatever its password. Without ids, that cannot be known.
func (a *Account) SameUser(b *Account) bool {
	return a != nil && b != nil && a.name == b.name && len(a.id) > 0 && bytes.Equal(a.id, b.id)
}

// Owner is a number for the user that does not depend on when it logged in.
func (a *Account) Owner() uint64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%q%x", a.name.DB, a.name.User, a.id))
	return binary.LittleEndian.Uint64(sum[:])
}

// Mechanisms answers saslSupportedMechs. A user who does not exist has a server's default.
func (a *Account) Mechanisms() (names []string) {
	for _, m := range [...]Mechanism{SHA1, SHA256} {
		if a.Has(m) {
			names = append(names, m.String())
		}
	}
	return names
}

// Has reports whether m is among Mechanisms.
func (a *Account) Has(m Mechanism) bool { return a == nil || a.verifiers[m] != nil && !a.turnedOff[m] }

// IsTurnedOff reports whether the server refuses a mechanism that the user has.
func (a *Account) IsTurnedOff(m Mechanism) bool { return a != nil && a.turnedOff[m] }

// Restrictions returns nil if the user has none.
func (a *Account) Restrictions() *Restrictions {
	if len(a.restrictions.lists) == 0 {
		return nil
	}
	return &a.restrictions
}

// LookUpCommand returns the usersInfo that ParseLookUp reads the reply to.
func LookUpCommand(name Name, secondaryOK bool) []byte {
	return onAdmin(usersInfo(name).AppendBoolean("showCredentials", true), secondaryOK)
}

func usersInfo(name Name) *bsoncore.DocumentBuilder {
	b := bsoncore.NewDocumentBuilder()
	b.StartDocument("usersInfo").AppendString("user", name.User).AppendString("db", name.DB).FinishDocument()
	return b.AppendBoolean("showAuthenticationRestrictions", true)
}

// MechanismsCommand returns the hello that TakeMechanisms and ParseMechanisms read the reply to.
func MechanismsCommand(name Name, secondaryOK bool) []byte {
	return onAdmin(bsoncore.NewDocumentBuilder().AppendInt32("isMaster", 1).AppendString("saslSupportedMechs", name.DB+"."+name.User), secondaryOK)
}

// ParseMechanisms returns the kinds of SCRAM that a server offers a user, and whether it knows of the user.
func ParseMechanisms(body []byte) (names []string, exists bool, err error) {
	if reply := command.ReplyOf(body); !reply.OK {
		return nil, false, failureOf(reply)
	}
	offered := bsonwalk.Lookup(body, "saslSupportedMechs")
	for _, name := range (*Account)(nil).Mechanisms() {
		if slices.Contains(offered.Strings(), name) {
			names = append(names, name)
		}
	}
	return names, offered.Present(), nil
}

// TakeMechanisms leaves an account, before it is shared, only the mechanisms that the server offers it.
func (a *Account) TakeMechanisms(body []byte) error {
	offered, exists, err := ParseMechanisms(body)
	for m := range mechanisms {
		a.turnedOff[m] = exists && a.verifiers[m] != nil && !slices.Contains(offered, m.String())
	}
	return err
}

// ErrHidden is the error of a look-up at a service that keeps verifiers to itself.
var ErrHidden = errors.New("the server does not show the user's credentials, so use auth.mode: users")

// ErrNoViewUser is that of one whose account may not see them.
var ErrNoViewUser = errors.New("the URI's account lacks the viewUser privilege on the user's database")

// ErrUnreachable is wrapped by the error of a look-up that no server has answered.
var ErrUnreachable = errors.New("no server can be reached")

func failureOf(reply *command.Reply) error {
	switch reply.Code {
	case command.FailedToSatisfyReadPreference, command.HostUnreachable:
		return fmt.Errorf("%w: %s", ErrUnreachable, reply.Message)
	case command.AuthenticationFailed:
		return rejection(reply.Message)
	}
	return errors.New(string(reply.Message))
}

// rejection is an ErrRejected that the request path has put into words.
type rejection string

func (r rejection) Error() string { return string(r) }
func (rejection) Unwrap() error   { return ErrRejected }

// isWithheld reports whether a server will never answer a question about a user, as opposed to failing now.
func isWithheld(reply *command.Reply) bool {
	const failedToParse, notSupported, featureNotSupported, unknownField = 9, 115, 303, 40415
	switch reply.Code {
	case command.Unauthorized, command.CommandNotFound, command.BadValue, atlasError, failedToParse, notSupported, featureNotSupported, unknownField:
		return !reply.LoggedOut()
	}
	return false
}

func onAdmin(b *bsoncore.DocumentBuilder, secondaryOK bool) []byte {
	if secondaryOK {
		b.StartDocument("$readPreference").AppendString("mode", "primaryPreferred").FinishDocument()
	}
	return b.AppendString("$db", "admin").Build()
}

// ParseLookUp reads a reply to LookUpCommand.
func ParseLookUp(name Name, body []byte) (*Account, error) {
	var reply command.Reply
	switch err := reply.ParseBody(body); {
	case err != nil:
		return nil, err
	case reply.Code == command.BadValue || reply.Code == command.InvalidNamespace: // no user can have such a name
		return nil, nil
	case reply.Code == command.Unauthorized:
		return nil, ErrNoViewUser
	case isWithheld(&reply):
		return nil, ErrHidden
	case !reply.OK:
		return nil, failureOf(&reply)
	}
	doc := firstUser(body)
	if doc == nil {
		return nil, nil
	}
	return parseAccount(name, doc)
}

func firstUser(body []byte) []byte {
	return bsonwalk.Lookup(bsonwalk.Lookup(body, "users").Array(), "0").Document()
}

func parseAccount(name Name, doc []byte) (*Account, error) {
	if err := bsonwalk.Validate(doc); err != nil {
		return nil, err
	}
	a := &Account{name: name}
	a.readUser(doc)
	credentials := bsonwalk.Lookup(doc, "credentials").Document()
	if credentials == nil {
		return nil, ErrHidden
	}
	for m := range mechanisms {
		a.verifiers[m] = parseVerifier(m, bsonwalk.Lookup(credentials, m.String()).Document())
	}
	return a, nil
}

func (a *Account) readUser(doc []byte) {
	a.id = slices.Clone(bsonwalk.Lookup(doc, "userId").Binary())
	a.restrictions.read(doc)
}

func parseVerifier(m Mechanism, doc []byte) *verifier {
	field := func(key string) []byte {
		b, _ := base64.StdEncoding.AppendDecode(nil, bsonwalk.Lookup(doc, key).Text())
		return b
	}
	iterations, _ := bsonwalk.Lookup(doc, "iterationCount").Int()
	v := &verifier{field("salt"), int(iterations), field("storedKey"), field("serverKey")}
	if size := traits[m].hash().Size(); len(v.storedKey) != size || len(v.serverKey) != size {
		return nil
	}
	return v
}
