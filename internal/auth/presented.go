package auth

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// Presented is a credential that a client has shown whole, so that only a trial can tell whether it is good.
type Presented interface {
	Credential
	// Digest tells it from every other.
	Digest() [sha256.Size]byte
}

// The mechanisms that present one.
const (
	X509  = "MONGODB-X509"
	PLAIN = "PLAIN"
)

// Certificate is MONGODB-X509. Only Subject is set for the URI's own certificate.
type Certificate struct {
	Subject string // may be empty
	Pair    *tls.Certificate
	File    string
}

// PairOf returns the certificate that a connection needs in order to log in with the credential, or nil for the URI's.
func PairOf(credential Credential) *tls.Certificate {
	c, _ := credential.(Certificate)
	return c.Pair
}

// Digest covers more than the subject, since a certificate can carry roles.
func (c Certificate) Digest() [sha256.Size]byte { return sha256.Sum256(c.Pair.Certificate[0]) }

// HelloFields returns none.
func (Certificate) HelloFields() []bsoncore.Element { return nil }

// LogIn logs in as the certificate's subject.
func (c Certificate) LogIn(ctx context.Context, conn *wire.Conn, _ []byte) error {
	b := bsoncore.NewDocumentBuilder().AppendInt32("authenticate", 1).AppendString("mechanism", X509)
	if c.Subject != "" {
		b.AppendString("user", c.Subject)
	}
	_, err := run(ctx, conn, b.AppendString("$db", External).Build())
	return err
}

// Authenticated returns the answer to a login by certificate.
func Authenticated(subject string) []byte {
	return command.Success(bsoncore.AppendStringElement(nil, "dbname", External), bsoncore.AppendStringElement(nil, "user", subject))
}

// Plain is a login that sends the password itself.
type Plain struct {
	Name   Name
	secret config.Secret
}

// ParsePlain reads a saslStart for database db, whose message is "[USER] NUL USER NUL PASSWORD".
func ParsePlain(request, db []byte) (Plain, *command.Error) {
	message := PayloadOf(request)
	fields := strings.Split(strings.TrimSuffix(message, "\x00"), "\x00")
	switch {
	case len(db)+len(message) > maxFirstMessage:
		return Plain{}, command.Errorf(command.BadValue, "the PLAIN message is too long: the limit is %d bytes, with the database's name", maxFirstMessage)
	case len(fields) != 3 || fields[2] == "" || fields[0] != "" && fields[0] != fields[1]:
		return Plain{}, Failed()
	}
	return Plain{Name{DB: string(db), User: fields[1]}, config.Secret(fields[2])}, nil
}

// Is reports whether the login has this name and password.
func (p Plain) Is(name Name, secret string) bool {
	return p.Digest() == Plain{name, config.Secret(secret)}.Digest()
}

// Digest is keyed, so the time that comparing it takes says nothing of the password.
func (p Plain) Digest() [sha256.Size]byte {
	return [sha256.Size]byte(SHA256.mac(saltSecret, fmt.Sprintf("%q%q%q", p.Name.DB, p.Name.User, p.secret.Reveal())))
}

// HelloFields returns none.
func (Plain) HelloFields() []bsoncore.Element { return nil }

// ErrOverheard refuses a password in plain text on its way to a server.
var ErrOverheard = errors.New("PLAIN would send the password to the servers unencrypted: add tls=true to the proxy's URI")

// LogIn sends the password, unless it could be overheard.
func (p Plain) LogIn(ctx context.Context, conn *wire.Conn, _ []byte) error {
	if !conn.Private() {
		return fmt.Errorf("%w: %w", ErrRejected, ErrOverheard)
	}
	reply, err := run(ctx, conn, opening(PLAIN, p.Name.DB, "\x00"+p.Name.User+"\x00"+p.secret.Reveal()))
	if err != nil {
		return err
	}
	return conclude(ctx, conn, reply, p.Name.DB)
}
