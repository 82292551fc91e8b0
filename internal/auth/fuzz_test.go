package auth

import (
	"bytes"
	"net"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/test/corpus"
)

// withNonce puts the nonce of a SCRAM message in place of "~", which the fuzzer could never guess.
func withNonce(text, message string) []byte {
	_, nonce, _ := strings.Cut(message, "r=")
	nonce, _, _ = strings.Cut(nonce, ",")
	return []byte(strings.Replace(text, "~", nonce, 1))
}

// scriptedServer is a server that answers with its script, and knows no password.
type scriptedServer struct {
	net.Conn
	script  []string
	replies bytes.Buffer
}

func (s *scriptedServer) Read(b []byte) (int, error) { return s.replies.Read(b) }

func (s *scriptedServer) Write(message []byte) (int, error) {
	if len(s.script) > 0 {
		payload := withNonce(s.script[0], PayloadOf(must(opmsg.ParseMsg(message)).Body))
		s.replies.Write(opmsg.AppendMsg(nil, 0, must(opmsg.ParseHeader(message)).RequestID, 0, encode("ok", 1, "done", true, "payload", payload)))
		s.script = s.script[1:]
	}
	return len(message), nil
}

// FuzzSCRAM plays both a client and a server that lack the password. Neither may be believed.
func FuzzSCRAM(f *testing.F) {
	account, own := accountOf("id", "secret"), keyOf("secret")
	zeros := b64(make([]byte, 32))
	stored := doc("iterationCount", 4096, "salt", "c2FsdA==", "storedKey", zeros, "serverKey", zeros)
	user := doc("userId", []byte("id"), "credentials", doc("SCRAM-SHA-256", stored),
		"inheritedAuthenticationRestrictions", []any{[]any{doc("clientSource", []string{"10.0.0.0/8"})}})
	f.Add("n,,n=ann,r=abc", "c=biws,r=~,p="+zeros, encode("users", []any{user}, "ok", 1))
	f.Add("y,a=a=2Cb,n=a=2Cb,r=abc,x=y", "c=eSws,r=~,p=", encode("ok", 0, "code", 13))
	f.Add("r=~more,s=c2FsdA==,i=4096", "v="+zeros, encode("users", []any{}, "ok", 1))
	corpus.Add(f)
	f.Fuzz(func(t *testing.T, first, second string, lookUp []byte) {
		found, _ := ParseLookUp(ann, lookUp)
		for _, account := range []*Account{account, found} {
			c, refusal := Start(encode("mechanism", "SCRAM-SHA-256", "payload", []byte(first)), []byte(ann.DB))
			if refusal != nil {
				break
			}
			challenge := bsoncore.BuildDocumentFromElements(nil, c.Challenge(account)...)
			if _, err := c.Verify(encode("payload", withNonce(second, PayloadOf(challenge))), account, loopback); err == nil || bsonwalk.Validate(challenge) != nil {
				t.Fatal("a client logged in with no password, or got a damaged challenge")
			}
		}
		if own.LogIn(t.Context(), wire.NewConn(&scriptedServer{script: []string{first, second}}), nil) == nil {
			t.Fatal("a server that does not know the password was believed")
		}
	})
}
