package auth

import (
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/xdg-go/scram"

	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/opmsg"
)

// against logs in to a server that knows the password "right", and whose replies answer makes from its SCRAM messages.
func against(t *testing.T, credential Credential, answer func(message string) []byte) error {
	return againstChanging(t, credential, answer, helloOf(1, true))
}

func helloOf(counter int, primary bool) []byte {
	return encode("ismaster", primary, "topologyVersion", doc("counter", counter), "saslSupportedMechs", []string{"SCRAM-SHA-1", "SCRAM-SHA-256"}, "ok", 1)
}

// againstChanging is against for a server that answers a later hello so, or hangs up if that is nil.
func againstChanging(t *testing.T, credential Credential, answer func(message string) []byte, later []byte) error {
	ours, theirs := net.Pipe()
	defer ours.Close()
	k := keyOf("right")
	server := must(scram.SHA256.NewServer(func(string) (scram.StoredCredentials, error) {
		return scram.StoredCredentials{KeyFactors: scram.KeyFactors{Salt: string(k.salt), Iters: k.iterations}, StoredKey: k.storedKey, ServerKey: k.serverKey}, nil
	})).NewConversation()
	go func() {
		defer theirs.Close()
		for {
			request, err := wire.ReadMessage(theirs)
			if err != nil {
				return
			}
			reply := encode("ok", 0, "code", 18, "errmsg", "Authentication failed.")
			if body := must(opmsg.ParseMsg(request)).Body; bsonwalk.Lookup(body, "isMaster").Present() {
				reply = later
			} else if message, err := server.Step(PayloadOf(body)); err == nil {
				reply = answer(message)
			}
			if reply == nil {
				return
			}
			_, _ = theirs.Write(opmsg.AppendMsg(nil, 0, must(opmsg.ParseHeader(request)).RequestID, 0, reply))
		}
	}()
	return LogIn(t.Context(), wire.NewConn(ours), credential, helloOf(1, true))
}

func correctReply(message string) []byte {
	return encode("conversationId", 1, "done", strings.HasPrefix(message, "v="), "payload", []byte(message), "ok", 1)
}

func TestAPasswordOrItsKeyLogsInUntilTheServerDiffers(t *testing.T) {
	resalted := must(NewPassword(ann, "right", "").derive(SHA256, []byte("older"), minIterations))
	for name, test := range map[string]struct {
		credential Credential
		want       error
	}{
		"the password":     {NewPassword(ann, "right", ""), nil},
		"its key":          {keyOf("right"), nil},
		"a wrong password": {NewPassword(ann, "wrong", ""), ErrRejected},
		"another salt":     {resalted, ErrRejected},
	} {
		if err := against(t, test.credential, correctReply); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

func TestAServersWrongProofOrFailureIsNeitherALoginNorARejection(t *testing.T) {
	replacing := func(old, wrong string) func(string) []byte {
		return func(message string) []byte { return correctReply(strings.Replace(message, old, wrong, 1)) }
	}
	signing := func(wrong string) func(string) []byte {
		return func(message string) []byte {
			if strings.HasPrefix(message, "v=") {
				return encode("done", true, "payload", []byte(wrong), "ok", 1)
			}
			return correctReply(message)
		}
	}
	for name, answer := range map[string]func(string) []byte{
		"another nonce":       replacing("r=", "r=-"),
		"no salt":             replacing(",s=", ",x="),
		"too few iterations":  replacing(",i=4096", ",i=1"),
		"too many iterations": replacing(",i=4096", ",i=2000000000"),
		"a wrong signature":   signing("v=" + b64(make([]byte, 32))),
		"no signature":        signing(""),
		"done at once":        func(string) []byte { return encode("done", true, "ok", 1) },
		"shutting down":       func(string) []byte { return encode("ok", 0, "code", 91, "errmsg", "shutting down") },
	} {
		if err := against(t, NewPassword(ann, "right", ""), answer); err == nil || errors.Is(err, ErrRejected) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestARejectionCountsOnlyIfTheServerHasStayedTheSame(t *testing.T) {
	for _, code := range []int{18, 8000} {
		refuse := func(string) []byte { return encode("ok", 0, "code", code, "errmsg", "Authentication failed.") }
		for name, test := range map[string]struct {
			later []byte
			want  error
		}{
			"the same":       {helloOf(1, true), ErrRejected},
			"stepped down":   {helloOf(1, false), errInterrupted},
			"there and back": {helloOf(3, true), errInterrupted},
			"shutting down":  {encode("ok", 0, "code", 91), errInterrupted},
			"gone":           {nil, errInterrupted},
		} {
			if err := againstChanging(t, keyOf("right"), refuse, test.later); !errors.Is(err, test.want) {
				t.Errorf("code %d, %s: got %v, want %v", code, name, err, test.want)
			}
		}
	}
}
