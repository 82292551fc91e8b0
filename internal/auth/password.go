package auth

import (
	"context"
	"crypto/md5"
	"crypto/pbkdf2"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/xdg-go/stringprep"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// Password is the Credential of an account whose password the proxy has been given.
type Password struct {
	name      Name
	secret    string
	mechanism string              // empty to take the best that the server offers
	accepted  atomic.Pointer[key] // by the last login; deriving one takes milliseconds
}

// NewPassword returns a credential that uses the named mechanism, or negotiates one if that is empty.
func NewPassword(name Name, secret, mechanism string) *Password {
	return &Password{name: name, secret: secret, mechanism: mechanism}
}

// HelloFields asks which mechanisms the user has.
func (p *Password) HelloFields() []bsoncore.Element {
	return []bsoncore.Element{bsoncore.AppendStringElement(nil, "saslSupportedMechs", p.name.DB+"."+p.name.User)}
}

// LogIn logs in by SCRAM.
func (p *Password) LogIn(ctx context.Context, conn *wire.Conn, hello []byte) error {
	m := p.choose(hello)
	k, err := logIn(ctx, conn, p.name, m, func(salt []byte, iterations int) (*key, error) {
		if k := p.accepted.Load(); k.fits(m, salt, iterations) {
			return k, nil
		}
		return p.derive(m, salt, iterations)
	})
	if err == nil {
		p.accepted.Store(k)
	}
	return err
}

func (p *Password) choose(hello []byte) Mechanism {
	if m, named := parseMechanism(p.mechanism); named {
		return m
	}
	if slices.Contains(bsonwalk.Lookup(hello, "saslSupportedMechs").Strings(), SHA256.String()) {
		return SHA256
	}
	return SHA1
}

// asInUnicode32 covers the six characters that the library prepares otherwise than servers do. It keeps the
// first, which SASLprep drops, and normalises the others by a later Unicode, which has corrected them.
var asInUnicode32 = strings.NewReplacer("\u1806", "", "\U0002F868", "\U0002136A", "\U0002F874", "\u5F33",
	"\U0002F91F", "\u43AB", "\U0002F95F", "\u7AAE", "\U0002F9BF", "\u4D57")

func (p *Password) derive(m Mechanism, salt []byte, iterations int) (*key, error) {
	prepared, err := stringprep.SASLprep.Prepare(asInUnicode32.Replace(p.secret))
	if m == SHA1 {
		digest := md5.Sum([]byte(p.name.User + ":mongo:" + p.secret))
		prepared = hex.EncodeToString(digest[:])
	} else if err != nil { // err quotes the password
		return nil, fmt.Errorf("%w: the password has characters that SCRAM-SHA-256 forbids", ErrRejected)
	}
	salted, err := pbkdf2.Key(traits[m].hash, prepared, salt, iterations, traits[m].hash().Size())
	if err != nil {
		return nil, err
	}
	clientKey := m.mac(salted, "Client Key")
	return &key{p.name, m, verifier{salt, iterations, m.sum(clientKey), m.mac(salted, "Server Key")}, clientKey}, nil
}
