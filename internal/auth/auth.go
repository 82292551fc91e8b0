// Package auth owns logins: checking a client's SCRAM proof, recovering the key
// that logs in upstream as that client, and the upstream side of each mechanism.
//
// An Account and a Credential may be used from any goroutine. A Conversation
// belongs to its client's loop. Only what takes a wire.Conn does I/O. No error holds
// a password, a key or a proof.
package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"hash"
	"strings"
)

// Name names a user.
type Name struct{ DB, User string }

func (n Name) String() string { return n.User + "@" + n.DB }

// External is the database of the users who log in by certificate, or through a directory such as LDAP.
const External = "$external"

// maxFirstMessage bounds what a client that has proved nothing can put in the
// cache and the log: its name, with the nonce that comes with it.
const maxFirstMessage = 2048

// ParseName reads the "db.user" of saslSupportedMechs.
func ParseName(qualified string) (n Name, ok bool) {
	n.DB, n.User, ok = strings.Cut(qualified, ".")
	return n, ok && len(qualified) <= maxFirstMessage
}

// Possible reports whether createUser could have made such a user. A look-up of any other is an error.
func (n Name) Possible() bool {
	return n.DB != "local" && n.DB != "" && n.User != "" && !strings.ContainsRune(n.DB+n.User, 0)
}

// Mechanism is a kind of SCRAM.
type Mechanism uint8

// The mechanisms, the stronger first.
const (
	SHA256 Mechanism = iota
	SHA1
	mechanisms
)

// The iterations and salt lengths are a server's defaults. Some clients insist on the lengths.
var traits = [mechanisms]struct {
	name                 string
	hash                 func() hash.Hash
	iterations, saltSize int
}{
	SHA256: {"SCRAM-SHA-256", sha256.New, 15000, 28},
	SHA1:   {"SCRAM-SHA-1", sha1.New, 10000, 16},
}

func (m Mechanism) String() string { return traits[m].name }

func parseMechanism(name string) (Mechanism, bool) {
	for m := range mechanisms {
		if m.String() == name {
			return m, true
		}
	}
	return 0, false
}

func (m Mechanism) mac(key []byte, text string) []byte {
	h := hmac.New(traits[m].hash, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}

func (m Mechanism) sum(b []byte) []byte {
	h := traits[m].hash()
	h.Write(b)
	return h.Sum(nil)
}

// verifier is what a server keeps of a password.
type verifier struct {
	salt                 []byte
	iterations           int
	storedKey, serverKey []byte
}

// mask turns a client's key into its proof for one conversation, and the proof back into the key.
func (v *verifier) mask(m Mechanism, transcript string, keyOrProof []byte) []byte {
	out := m.mac(v.storedKey, transcript)
	subtle.XORBytes(out, out, keyOrProof)
	return out
}

// signature is the message by which a server proves itself.
func (v *verifier) signature(m Mechanism, transcript string) string {
	return "v=" + toBase64(m.mac(v.serverKey, transcript))
}

func toBase64(b []byte) string { return base64.StdEncoding.EncodeToString(b) }

var saltSecret = []byte(rand.Text())

// ownSalt is for users whose salt does not come from a server. It stays the
// same from one attempt to the next, as a real one does.
func ownSalt(name Name, m Mechanism) []byte {
	return SHA256.mac(saltSecret, m.String()+"\x00"+name.DB+"\x00"+name.User)[:traits[m].saltSize]
}

// mockVerifier stands in for a user who does not exist, so that the login fails at the
// same step, in the same way, as one with a wrong password.
func mockVerifier(name Name, m Mechanism) *verifier {
	return &verifier{ownSalt(name, m), traits[m].iterations, m.sum([]byte(rand.Text())), m.sum([]byte(rand.Text()))}
}
