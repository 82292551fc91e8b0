package auth

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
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
	return command.Errorf(command.MechanismUnavailable, "the mechanism %.40q is not supported: the proxy takes SCRAM-SHA-256, SCRAM-SHA-1, MONGODB-X509 and PLAIN", mechanism)
}

// TurnedOff returns a server's error for a mechanism that its authenticationMechanisms lacks.
func TurnedOff(m Mechanism) *command.Error {
	return &command.Error{Code: command.MechanismUnavailable, Message: fmt.Sprintf("Received authentication for mechanism %v which is not enabled", m)}
}

// Conversation is the server's side of one SCRAM login. The library's would not
// give up the client's key, and refuses names that servers accept.
type Conversation struct {
	Name      Name
	Mechanism Mechanism

	skipEmptyExchange bool
	asText            bool   // the latest payload came as base64 text, so its answer goes as that
	relayed           bool   // its challenge is a server's
	header            string // of the first message, which the last must repeat
	nonce             string // empty once a proof has been tried
	transcript        string // the messages so far, as the proof signs them
	serverFinal       string
	account           *Account
	verifier          *verifier
}

// Start reads a saslStart, or a hello's speculativeAuthenticate, for database db.
func Start(request, db []byte) (*Conversation, *command.Error) {
	m, ok := parseMechanism(string(bsonwalk.Lookup(request, "mechanism").Text()))
	if !ok {
		return nil, Unsupported(request)
	}
	first, asText := PayloadOf(request), hasTextPayload(request)
	if len(db)+len(first) > maxFirstMessage {
		return nil, command.Errorf(command.BadValue, "the first SCRAM message is too long: the limit is %d bytes, with the database's name", maxFirstMessage)
	}
	c := &Conversation{Name: Name{DB: string(db)}, Mechanism: m, asText: asText}
	c.skipEmptyExchange = bsonwalk.Lookup(bsonwalk.Lookup(request, "options").Document(), "skipEmptyExchange").True()
	if err := c.readFirst(first); err != nil {
		return nil, command.Errorf(command.BadValue, "the first SCRAM message %v", err)
	}
	return c, nil
}

// Any other "=" stands for itself, as on a server: the Node.js driver escapes only a name's first.
var nameUnescapes = strings.NewReplacer("=3D", "=", "=2C", ",")

// readFirst reads "n,[a=USER],n=USER,r=NONCE", and passes over extensions behind it.
func (c *Conversation) readFirst(message string) error {
	fields := strings.Split(message, ",")
	if len(fields) < 4 || !strings.HasPrefix(fields[2], "n=") || !strings.HasPrefix(fields[3], "r=") {
		return errors.New("is malformed")
	}
	binding, actAs := fields[0], fields[1]
	c.header, c.transcript = binding+","+actAs+",", strings.Join(fields[2:], ",")
	c.Name.User, c.nonce = nameUnescapes.Replace(fields[2][2:]), fields[3][2:]
	switch {
	case binding != "n" && binding != "y":
		return errors.New("asks for channel binding, or is malformed")
	case actAs != "" && nameUnescapes.Replace(actAs) != "a="+c.Name.User:
		return errors.New("asks to act as another user")
	}
	return nil
}

// PayloadOf returns the message in a step of a login.
func PayloadOf(doc []byte) string {
	payload := bsonwalk.Lookup(doc, "payload")
	if text := payload.Text(); text != nil {
		decoded, _ := base64.StdEncoding.AppendDecode(nil, text)
		return string(decoded)
	}
	return string(payload.Binary())
}

func hasTextPayload(request []byte) bool {
	return bsonwalk.Lookup(request, "payload").Type == bsoncore.TypeString
}

func step(done bool, payload string, asText bool) [][]byte {
	field := bsoncore.AppendBinaryElement(nil, "payload", 0, []byte(payload))
	if asText {
		field = bsoncore.AppendStringElement(nil, "payload", toBase64([]byte(payload)))
	}
	return [][]byte{bsoncore.AppendInt32Element(nil, "conversationId", 1), bsoncore.AppendBooleanElement(nil, "done", done), field}
}

// Challenge returns the fields of the answer to Start.
func (c *Conversation) Challenge(account *Account) [][]byte {
	c.account = account
	if account != nil {
		c.verifier = account.verifiers[c.Mechanism]
	}
	if c.verifier == nil {
		c.verifier = mockVerifier(c.Name, c.Mechanism)
	}
	c.nonce += rand.Text()
	serverFirst := fmt.Sprintf("r=%s,s=%s,i=%d", c.nonce, toBase64(c.verifier.salt), c.verifier.iterations)
	c.transcript += "," + serverFirst
	return step(false, serverFirst, c.asText)
}

// First returns the client's first message, until there is a challenge.
func (c *Conversation) First() string { return c.header + c.transcript }

// Relay is Challenge for one that a server has made of the first message.
func (c *Conversation) Relay(serverFirst string) [][]byte {
	nonce, _, _ := strings.Cut(serverFirst, ",")
	c.relayed, c.nonce = true, strings.TrimPrefix(nonce, "r=")
	c.transcript += "," + serverFirst
	c.verifier = mockVerifier(c.Name, c.Mechanism)
	return step(false, serverFirst, c.asText)
}

// IsMock reports whether the challenge was made up, for a user who does not exist.
func (c *Conversation) IsMock() bool { return c.account == nil && !c.relayed }

// Proven reports whether Verify has succeeded, so that only an empty exchange is left.
func (c *Conversation) Proven() bool { return c.serverFinal != "" }

// Verify checks the proof in a saslContinue against the account as it is now,
// and that one of the servers would allow the client's address. It returns what
// logs in upstream as this user. The error is for the log only.
func (c *Conversation) Verify(request []byte, now *Account, client netip.Addr, servers ...netip.Addr) (Credential, error) {
	if c.relayed && now != nil {
		c.account, c.verifier = now, cmp.Or(now.verifiers[c.Mechanism], c.verifier)
	}
	clientKey, right := c.recoverKey(PayloadOf(request))
	c.asText = hasTextPayload(request)
	switch {
	case now == nil:
		return nil, errors.New("there is no such user")
	case !now.Same(c.account):
		return nil, errors.New("the user changed during the login")
	case !now.Has(c.Mechanism):
		return nil, fmt.Errorf("the user has no %v credentials", c.Mechanism)
	case !right:
		return nil, errors.New("the password is wrong")
	}
	if err := now.Allows(client, servers); err != nil {
		return nil, err
	}
	c.serverFinal = c.verifier.signature(c.Mechanism, c.transcript)
	if now.credential != nil {
		return now.credential, nil
	}
	return &key{c.Name, c.Mechanism, *c.verifier, clientKey}, nil
}

// recoverKey reads "c=HEADER,r=NONCE,p=PROOF", and undoes the XOR that made the
// proof. The proof is right if what comes out hashes to the stored key.
func (c *Conversation) recoverKey(message string) (clientKey []byte, right bool) {
	nonce := c.nonce
	c.nonce = ""
	unproven, encoded, _ := strings.Cut(message, ",p=")
	proof, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(proof) != len(c.verifier.storedKey) || nonce == "" ||
		!strings.HasPrefix(unproven+",", "c="+toBase64([]byte(c.header))+",r="+nonce+",") {
		return nil, false
	}
	c.transcript += "," + unproven
	clientKey = c.verifier.mask(c.Mechanism, c.transcript, proof)
	return clientKey, hmac.Equal(c.Mechanism.sum(clientKey), c.verifier.storedKey)
}

// Accept returns the answer to a verified proof, and whether it ends the conversation.
func (c *Conversation) Accept() (body []byte, done bool) {
	return command.Success(step(c.skipEmptyExchange, c.serverFinal, c.asText)...), c.skipEmptyExchange
}

// Done returns the answer to a login's last message: PLAIN's only one, or the empty one that older clients end SCRAM with.
func Done(request []byte) []byte { return command.Success(step(true, "", hasTextPayload(request))...) }
