package auth

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// ErrRejected is wrapped by the error of a login that the server will not accept.
var ErrRejected = errors.New("the server rejected the login")

// ErrTurnedOff is the ErrRejected of a mechanism that the server does not take, or not for this user.
var ErrTurnedOff = fmt.Errorf("%w", ErrRejected)

// Credential logs in to a server.
type Credential interface {
	// HelloFields returns what the connection's handshake must ask.
	HelloFields() []bsoncore.Element
	// LogIn follows the handshake, whose reply is hello.
	LogIn(ctx context.Context, conn *wire.Conn, hello []byte) error
}

var errInterrupted = errors.New("the server's state changed during the login")

// FromURI returns the credential of a URI's account, or nil.
func FromURI(o *uri.Options) Credential {
	switch {
	case !o.HasAccount():
		return nil
	case o.AuthMechanism == uri.X509:
		return Certificate{Subject: o.Username}
	}
	return NewPassword(Name{DB: o.AuthSource, User: o.Username}, o.Password, o.AuthMechanism)
}

// LogIn is credential's LogIn, with a rejection confirmed.
func LogIn(ctx context.Context, conn *wire.Conn, credential Credential, hello []byte) error {
	return confirm(ctx, conn, hello, credential.LogIn(ctx, conn, hello))
}

// confirm believes a rejection only from a server that is as it was at the handshake. One whose
// check is interrupted, as by a shutdown or a rollback, gives the same answer as for a wrong password.
func confirm(ctx context.Context, conn *wire.Conn, hello []byte, err error) error {
	if !errors.Is(err, ErrRejected) {
		return err
	}
	now, helloErr := conn.Command(ctx, bsoncore.NewDocumentBuilder().AppendInt32("isMaster", 1).AppendString("$db", "admin").Build())
	if helloErr != nil {
		return fmt.Errorf("%w: %w", errInterrupted, helloErr)
	}
	for _, field := range []string{"ok", "ismaster", "secondary", "topologyVersion"} {
		if !bytes.Equal(bsonwalk.Lookup(hello, field).Data, bsonwalk.Lookup(now, field).Data) {
			return errInterrupted
		}
	}
	return err
}

// atlasError is what Atlas's shared tiers answer to a wrong password, and to a command that they withhold.
const atlasError command.Code = 8000

// run takes any error for a rejection, but for one that a failover or an overload gives. A client
// chooses the name that is sent, and must not be able to make a server seem at fault.
func run(ctx context.Context, conn *wire.Conn, request []byte) ([]byte, error) {
	body, err := conn.Command(ctx, request)
	if err != nil {
		return nil, err
	}
	switch reply := command.ReplyOf(body); {
	case reply.OK:
		return body, nil
	case reply.IsResumable() || reply.HasLabel(command.SystemOverloadedError) || reply.Code == command.MaxTimeMSExpired:
		return nil, wire.Check(body)
	case reply.Code == command.MechanismUnavailable:
		return nil, fmt.Errorf("%w: %s", ErrTurnedOff, reply.Message)
	default:
		return nil, fmt.Errorf("%w: %s", ErrRejected, reply.Message)
	}
}

// key logs in without the password, for as long as the server's salt stays the same.
type key struct {
	name      Name
	mechanism Mechanism
	verifier
	clientKey []byte
}

func (*key) HelloFields() []bsoncore.Element { return nil }

func (k *key) LogIn(ctx context.Context, conn *wire.Conn, _ []byte) error {
	_, err := logIn(ctx, conn, k.name, k.mechanism, func(salt []byte, iterations int) (*key, error) {
		if !k.fits(k.mechanism, salt, iterations) {
			return nil, fmt.Errorf("%w: the user's password has been set again since the client logged in", ErrRejected)
		}
		return k, nil
	})
	return err
}

func (k *key) fits(m Mechanism, salt []byte, iterations int) bool {
	return k != nil && k.mechanism == m && bytes.Equal(k.salt, salt) && k.iterations == iterations
}

// The bounds on a server's iteration count: the standard's least, and what takes seconds to compute.
const minIterations, maxIterations = 4096, 10_000_000

var nameEscapes = strings.NewReplacer("=", "=3D", ",", "=2C")

// logIn is the client's side of SCRAM. The library's needs the password, which a key does without.
func logIn(ctx context.Context, conn *wire.Conn, name Name, m Mechanism, keyFor func(salt []byte, iterations int) (*key, error)) (*key, error) {
	nonce := rand.Text()
	bare := "n=" + nameEscapes.Replace(name.User) + ",r=" + nonce
	reply, err := run(ctx, conn, opening(m.String(), name.DB, "n,,"+bare))
	if err != nil {
		return nil, err
	}
	serverFirst := PayloadOf(reply)
	challenge, err := parseChallenge(serverFirst, nonce)
	if err != nil {
		return nil, err
	}
	k, err := keyFor(challenge.salt, challenge.iterations)
	if err != nil {
		return nil, err
	}
	unproven := "c=biws,r=" + challenge.nonce
	transcript := bare + "," + serverFirst + "," + unproven
	proof := k.mask(m, transcript, k.clientKey)
	reply, err = run(ctx, conn, continuation(reply, name.DB, unproven+",p="+toBase64(proof)))
	if err != nil {
		return nil, err
	}
	if !hmac.Equal([]byte(PayloadOf(reply)), []byte(k.signature(m, transcript))) {
		return nil, errors.New("the server could not prove that it knows the password")
	}
	return k, conclude(ctx, conn, reply, name.DB)
}

func opening(mechanism, db, payload string) []byte {
	b := bsoncore.NewDocumentBuilder().AppendInt32("saslStart", 1).AppendString("mechanism", mechanism)
	b.StartDocument("options").AppendBoolean("skipEmptyExchange", true).FinishDocument()
	return b.AppendBinary("payload", 0, []byte(payload)).AppendString("$db", db).Build()
}

// conclude sends the empty message that servers want before MongoDB 4.4.
func conclude(ctx context.Context, conn *wire.Conn, reply []byte, db string) (err error) {
	if !bsonwalk.Lookup(reply, "done").True() {
		_, err = run(ctx, conn, continuation(reply, db, ""))
	}
	return err
}

func continuation(reply []byte, db, payload string) []byte {
	id, _ := bsonwalk.Lookup(reply, "conversationId").Int()
	return bsoncore.NewDocumentBuilder().AppendInt32("saslContinue", 1).AppendInt32("conversationId", int32(id)).
		AppendBinary("payload", 0, []byte(payload)).AppendString("$db", db).Build()
}

type challenge struct {
	nonce      string
	salt       []byte
	iterations int
}

var errChallenge = errors.New("the server's SCRAM challenge is malformed")

func parseChallenge(text, ourNonce string) (c challenge, err error) {
	fields := strings.Split(text, ",")
	if len(fields) < 3 || !strings.HasPrefix(fields[0], "r="+ourNonce) || !strings.HasPrefix(fields[1], "s=") || !strings.HasPrefix(fields[2], "i=") {
		return c, errChallenge
	}
	c.nonce = fields[0][2:]
	c.salt, err = base64.StdEncoding.DecodeString(fields[1][2:])
	if err != nil {
		return c, errChallenge
	}
	c.iterations, err = strconv.Atoi(fields[2][2:])
	if err != nil || c.iterations < minIterations || c.iterations > maxIterations {
		return c, errChallenge
	}
	return c, nil
}
