package auth

import (
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/xdg-go/scram"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/command"
)

// Failed is the one answer to a wrong password, an unknown user and a forbidden address.
func Failed() *command.Error {
	return &command.Error{Code: command.AuthenticationFailed, Message: "Authentication failed."}
}

// Unsupported returns the error for a mechanism that the proxy does not offer.
func Unsupported(request []byte) *command.Error {
	mechanism := bsonwalk.Lookup(request, "mechanism").Text()
	if mechanism == nil {
		mechanism = []byte("MONGODB-CR") // what authenticate means when it names none
	}
	return command.Errorf(command.MechanismUnavailable, "the mechanism %.40q is not supported: set authMechanism=SCRAM-SHA-256 "+
		"or SCRAM-SHA-1 in the client, or give the proxy the account with auth.mode: shared", mechanism)
}

// Conversation is the server's side of one SCRAM login.
type Conversation struct {
	Name      Name
	Mechanism Mechanism

	skipEmptyExchange bool
	clientFirst       string
	serverFirst       string
	serverFinal       string
	account           *Account
	verifier          *verifier
	scram             *scram.ServerConversation
}

var errNameWanted = errors.New("only the name was wanted")

// Start reads a saslStart, or a hello's speculativeAuthenticate, for database db.
func Start(request, db []byte) (*Conversation, *command.Error) {
	m, ok := parseMechanism(string(bsonwalk.Lookup(request, "mechanism").Text()))
	if !ok {
		return nil, Unsupported(request)
	}
	c := &Conversation{Name: Name{DB: string(db)}, Mechanism: m, clientFirst: payloadOf(request)}
	if len(db)+len(c.clientFirst) > maxIntroduction {
		return nil, command.Errorf(command.BadValue, "the first SCRAM message is too long: the limit is %d bytes, with the database's name", maxIntroduction)
	}
	c.skipEmptyExchange = bsonwalk.Lookup(bsonwalk.Lookup(request, "options").Document(), "skipEmptyExchange").True()
	// The library asks for the credentials in mid-step, and ours take a while.
	_, err := c.converse(func(user string) (scram.StoredCredentials, error) {
		c.Name.User = user
		return scram.StoredCredentials{}, errNameWanted
	}).Step(c.clientFirst)
	if !errors.Is(err, errNameWanted) {
		return nil, command.Errorf(command.BadValue, "the first SCRAM message is malformed")
	}
	return c, nil
}

func (c *Conversation) converse(lookUp scram.CredentialLookup) *scram.ServerConversation {
	server, _ := scram.HashGeneratorFcn(traits[c.Mechanism].hash).NewServer(lookUp) // it never fails
	return server.NewConversation()
}

func payloadOf(doc []byte) string {
	payload := bsonwalk.Lookup(doc, "payload")
	if text := payload.Text(); text != nil {
		decoded, _ := base64.StdEncoding.AppendDecode(nil, text)
		return string(decoded)
	}
	return string(payload.Binary())
}

func step(done bool, payload string) [][]byte {
	return [][]byte{
		bsoncore.AppendInt32Element(nil, "conversationId", 1),
		bsoncore.AppendBooleanElement(nil, "done", done),
		bsoncore.AppendBinaryElement(nil, "payload", 0, []byte(payload)),
	}
}

// Challenge returns the fields of the answer to Start.
func (c *Conversation) Challenge(account *Account) [][]byte {
	if c.account = account; account != nil {
		c.verifier = account.verifiers[c.Mechanism]
	}
	if c.verifier == nil {
		c.verifier = decoy(c.Name, c.Mechanism)
	}
	v := c.verifier
	c.scram = c.converse(func(string) (scram.StoredCredentials, error) {
		return scram.StoredCredentials{
			KeyFactors: scram.KeyFactors{Salt: string(v.salt), Iters: v.iterations}, StoredKey: v.storedKey, ServerKey: v.serverKey,
		}, nil
	})
	c.serverFirst, _ = c.scram.Step(c.clientFirst) // Start has parsed it
	return step(false, c.serverFirst)
}

// Proven reports whether Verify has succeeded, so that only an empty exchange is left.
func (c *Conversation) Proven() bool { return c.serverFinal != "" }

// Verify checks the proof in a saslContinue against the account as it is now,
// and returns what logs in upstream as this user. The error is for the log only.
func (c *Conversation) Verify(request []byte, now *Account, client netip.Addr) (Credential, error) {
	clientFinal := payloadOf(request)
	serverFinal, err := c.scram.Step(clientFinal)
	switch {
	case now == nil:
		return nil, errors.New("there is no such user")
	case !now.Same(c.account):
		return nil, errors.New("the user changed during the login")
	case !now.Has(c.Mechanism):
		return nil, fmt.Errorf("the user has no %v credentials", c.Mechanism)
	case err != nil || !c.scram.Valid(): // err may quote the proof
		return nil, errors.New("the password is wrong")
	case !now.allows(client):
		return nil, errors.New("the user's authenticationRestrictions forbid this address")
	}
	c.serverFinal = serverFinal
	if now.key != nil {
		return now.key, nil
	}
	return c.recoverKey(clientFinal), nil
}

// recoverKey undoes the XOR that made a proof which has been verified.
func (c *Conversation) recoverKey(clientFinal string) *key {
	split := strings.LastIndex(clientFinal, ",p=")
	proof, _ := base64.StdEncoding.DecodeString(clientFinal[split+len(",p="):])
	bare := strings.SplitN(c.clientFirst, ",", 3)[2]
	signature := c.Mechanism.mac(c.verifier.storedKey, bare+","+c.serverFirst+","+clientFinal[:split])
	subtle.XORBytes(proof, proof, signature)
	return &key{c.Name, c.Mechanism, *c.verifier, proof}
}

// Accept returns the answer to a verified proof, and whether it ends the conversation.
func (c *Conversation) Accept() (body []byte, done bool) {
	return command.Success(step(c.skipEmptyExchange, c.serverFinal)...), c.skipEmptyExchange
}

// Done returns the answer to the empty exchange that older clients end with.
func Done() []byte { return command.Success(step(true, "")...) }
