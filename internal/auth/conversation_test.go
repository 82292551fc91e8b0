package auth

import (
	"bytes"
	"encoding/base64"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/xdg-go/scram"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

var (
	doc      = mongotest.Doc
	ann      = Name{DB: "shop", User: "ann"}
	loopback = netip.MustParseAddr("127.0.0.1")
	b64      = toBase64
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func encode(pairs ...any) []byte { return must(bson.Marshal(doc(pairs...))) }

func keyOf(password string) *key {
	return must(NewPassword(ann, password, "").derive(SHA256, []byte("salt"), minIterations))
}

// accountOf is ann as a look-up finds her.
func accountOf(id, password string, more ...any) *Account {
	k := keyOf(password)
	stored := doc("iterationCount", k.iterations, "salt", b64(k.salt), "storedKey", b64(k.storedKey), "serverKey", b64(k.serverKey))
	user := doc(append(more, "userId", []byte(id), "credentials", doc("SCRAM-SHA-256", stored))...)
	return must(ParseLookUp(ann, encode("users", bson.A{user}, "ok", 1)))
}

// prove plays a client as far as its proof.
func prove(t *testing.T, password string, account *Account) (c *Conversation, proof string) {
	t.Helper()
	client := must(scram.SHA256.NewClient(ann.User, password, "")).NewConversation()
	c, refusal := Start(encode("mechanism", "SCRAM-SHA-256", "payload", []byte(must(client.Step("")))), []byte(ann.DB))
	if refusal != nil {
		t.Fatal(refusal)
	}
	return c, must(client.Step(PayloadOf(bsoncore.BuildDocumentFromElements(nil, c.Challenge(account)...))))
}

// The conversations are those of RFC 7677 and of MongoDB's authentication specification.
func TestPublishedProofsYieldTheKeyThatThePasswordGives(t *testing.T) {
	for m, v := range map[Mechanism]struct{ ours, theirs, rest, proof, signature string }{
		SHA256: {"rOprNGfwEbeRWgbNEkqO", "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0", ",s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096",
			"dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=", "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="},
		SHA1: {"fyko+d2lbbFgONRv9qkxdawL", "Ho+Vgk7qvUOKUwuWLIWg4l/9SraGMHEE", ",s=rQ9ZY3MntBeuP3E1TDVC4w==,i=10000",
			"MC2T8BvbmWRckDw8oWl5IVghwCY=", "UMWeI25JD1yNYZRMpZ4VHvhZ9e0="},
	} {
		bare, serverFirst, unproven := "n=user,r="+v.ours, "r="+v.ours+v.theirs+v.rest, "c=biws,r="+v.ours+v.theirs
		challenge := must(parseChallenge(serverFirst, v.ours))
		k := must(NewPassword(Name{User: "user"}, "pencil", "").derive(m, challenge.salt, challenge.iterations))
		if got := k.signature(m, bare+","+serverFirst+","+unproven); got != "v="+v.signature {
			t.Errorf("%v: the server's signature is %s, want %s", m, got, v.signature)
		}
		c := Conversation{Mechanism: m, header: "n,,", nonce: challenge.nonce, transcript: bare + "," + serverFirst, verifier: &k.verifier}
		if got, right := c.recoverKey(unproven + ",p=" + v.proof); !right || !bytes.Equal(got, k.clientKey) {
			t.Errorf("%v: the recovered key is not the password's", m)
		}
	}
}

// The examples are those of RFC 4013.
func TestPasswordsArePreparedBeforeTheyAreHashed(t *testing.T) {
	for typed, prepared := range map[string]string{"I\u00ADX": "IX", "\u2168": "IX", "\u00AA": "a"} {
		if !bytes.Equal(keyOf(typed).clientKey, keyOf(prepared).clientKey) {
			t.Errorf("%+q is not taken for %q", typed, prepared)
		}
	}
	_, err := NewPassword(ann, "hunter\u0007", "").derive(SHA256, nil, minIterations)
	if err == nil || strings.Contains(err.Error(), "hunter") {
		t.Errorf("got %v, want an error without the password", err)
	}
	if got := AccountWith(ann, "hunter\u0007").Mechanisms(); !slices.Equal(got, []string{"SCRAM-SHA-1"}) {
		t.Errorf("such a listed user is offered %v", got)
	}
}

func TestOnlyTheRightProofForTheSameUserIsAccepted(t *testing.T) {
	account := accountOf("1", "right")
	for _, test := range []struct {
		password    string
		before, now *Account
		want        string
	}{
		{"right", account, accountOf("1", "right"), ""},
		{"wrong", account, account, "password is wrong"},
		{"right", nil, nil, "no such user"},
		{"right", account, nil, "no such user"},
		{"right", nil, account, "changed"},
		{"right", account, accountOf("2", "right"), "changed"},
		{"right", account, accountOf("1", "newer"), "changed"},
		{"right", &Account{}, &Account{}, "no SCRAM-SHA-256 credentials"},
		{"right", account, accountOf("1", "right", "authenticationRestrictions", bson.A{from("10.0.0.1")}), "forbid"},
	} {
		c, proof := prove(t, test.password, test.before)
		credential, err := c.Verify(encode("payload", []byte(proof)), test.now, loopback)
		if test.want == "" {
			if err != nil || !c.Proven() || !bytes.Equal(credential.(*key).clientKey, keyOf("right").clientKey) {
				t.Errorf("the right proof gave %v, or the wrong key", err)
			}
		} else if err == nil || !strings.Contains(err.Error(), test.want) || credential != nil || c.Proven() {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func TestAChangedOrReplayedProofIsRefused(t *testing.T) {
	account := accountOf("1", "right")
	_, earlier := prove(t, "right", account)
	resized := func(by int) func(string) string {
		return func(message string) string {
			head, proof, _ := strings.Cut(message, ",p=")
			return head + ",p=" + b64(append(must(base64.StdEncoding.DecodeString(proof)), 0)[:32+by])
		}
	}
	for name, change := range map[string]func(string) string{
		"replayed": func(string) string { return earlier },
		"empty":    func(string) string { return "" },
		"longer":   resized(1),
		"shorter":  resized(-1),
		"no bytes": resized(-32),
		"extended": func(message string) string { return message + ",x=1" },
	} {
		c, proof := prove(t, "right", account)
		if _, err := c.Verify(encode("payload", []byte(change(proof))), account, loopback); err == nil || c.Proven() {
			t.Errorf("%s: accepted", name)
		}
		if _, err := c.Verify(encode("payload", []byte(proof)), account, loopback); err == nil {
			t.Errorf("%s: a second try was accepted", name)
		}
	}
}

func TestAProofMadeWithThePasswordMustStillRepeatTheHeaderAndTheNonce(t *testing.T) {
	account, k := accountOf("1", "right"), keyOf("right")
	for unproven, want := range map[string]bool{
		"c=biws,r=~": true, "c=biws,r=~,e=1": true, "c=eSws,r=~": false, "c=biws,r=~x": false, "c=biws,r=": false, "r=~": false,
	} {
		c, _ := prove(t, "right", account)
		unproven = strings.Replace(unproven, "~", c.nonce, 1)
		message := unproven + ",p=" + b64(k.mask(SHA256, c.transcript+","+unproven, k.clientKey))
		if _, err := c.Verify(encode("payload", []byte(message)), account, loopback); (err == nil) != want {
			t.Errorf("%s: %v", unproven, err)
		}
	}
}

func TestAnUnknownUsersSaltLooksLikeARealOne(t *testing.T) {
	first, again, other := mockVerifier(ann, SHA256), mockVerifier(ann, SHA256), mockVerifier(Name{DB: "shop", User: "bob"}, SHA256)
	if len(first.salt) != 28 || !bytes.Equal(first.salt, again.salt) || bytes.Equal(first.salt, other.salt) {
		t.Errorf("the salts are %x, %x, and for another user %x", first.salt, again.salt, other.salt)
	}
}

func TestTheFirstMessageIsReadOrRefused(t *testing.T) {
	for _, payload := range []any{
		[]byte("n,,n=a=2Cb=3D=3D,r=x"), b64([]byte("n,,n=a=2Cb=3D=3D,r=x")), []byte("y,a=a=2Cb=3D=3D,n=a=2Cb=3D=3D,r=x,e=1"),
		[]byte("n,,n=a=2Cb=3D=,r=x"), // as the Node.js driver escapes it
	} {
		c, refusal := Start(encode("mechanism", "SCRAM-SHA-1", "payload", payload), []byte("d"))
		if refusal != nil || c.Name != (Name{DB: "d", User: "a,b=="}) || c.Mechanism != SHA1 {
			t.Errorf("%v: got %+v, %v", payload, c, refusal)
		}
	}
	for _, payload := range []any{
		nil, 1, "!", []byte("n,,"), []byte("n,,r=x,n=a"), []byte("p=tls-unique,,n=a,r=x"), []byte("n,,m=1,n=a,r=x"), []byte("n,a=b,n=a,r=x"),
	} {
		if _, refusal := Start(encode("mechanism", "SCRAM-SHA-1", "payload", payload), nil); refusal == nil || refusal.Code != command.BadValue {
			t.Errorf("%q: got %v", payload, refusal)
		}
	}
	if _, refusal := Start(encode("mechanism", "PLAIN"), nil); refusal == nil || refusal.Code != command.MechanismUnavailable {
		t.Errorf("PLAIN: got %v", refusal)
	}
}
