package hello

import (
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/sdam"
)

// The codes that a server gives for a wrong use of awaitable hello.
const (
	halfAwaitable      command.Code = 31368
	versionFromFuture  command.Code = 31382
	exhaustWithoutWait command.Code = 51756
)

const (
	maxAwait = 24 * time.Hour
	// minStreamAwait keeps a stream with a wait of zero from spinning.
	minStreamAwait = 10 * time.Millisecond
	maxNameLength  = 128
)

// Request is what a hello asks for. Its byte slices point into the message.
type Request struct {
	Modern  bool // "hello" rather than "isMaster"
	HelloOK bool

	Awaitable bool
	Streams   bool
	Seen      sdam.TopologyVersion
	MaxAwait  time.Duration

	LoadBalanced bool // the client believes that it talks through a load balancer
	Compressors  []string
	// MechanismsOf is the "db.user" whose login mechanisms are wanted.
	MechanismsOf string
	// Speculative is a saslStart that came with the hello, for SpeculativeDB.
	Speculative, SpeculativeDB []byte

	Client *Client // nil unless the request introduces one
}

// PredatesLabels reports whether this is the handshake of a driver that may not know ResumableChangeStreamError.
// Every driver that offers helloOk or says hello is younger than that label.
func (h *Request) PredatesLabels() bool { return h.Client != nil && !h.HelloOK && !h.Modern }

// Client is how a client introduces itself.
type Client struct{ Application, Driver, Version string }

// Parse reads a hello. current is the proxy's topologyVersion.
func Parse(r *command.Request, current sdam.TopologyVersion) (Request, *command.Error) {
	h := Request{Modern: r.Is("hello"), Streams: r.MayStream()}
	var version, wait bsonwalk.Value
	for w := bsonwalk.Fields(r.Body); w.Next(); {
		switch string(w.Key) {
		case "helloOk":
			h.HelloOK = w.True()
		case "client":
			h.Client = parseClient(w.Document())
		case "loadBalanced":
			h.LoadBalanced = w.True()
		case "compression":
			h.Compressors = w.Strings()
		case "saslSupportedMechs":
			h.MechanismsOf = string(w.Text())
		case "speculativeAuthenticate":
			h.Speculative, h.SpeculativeDB = w.Document(), bsonwalk.Lookup(w.Document(), "db").Text()
		case "topologyVersion":
			version = w.Value
		case "maxAwaitTimeMS":
			wait = w.Value
		}
	}
	switch {
	case version.Present() != wait.Present():
		return h, command.Errorf(halfAwaitable, "'topologyVersion' and 'maxAwaitTimeMS' must be given together")
	case version.Present():
		return h, h.parseAwait(version, wait, current)
	case h.Streams:
		return h, command.Errorf(exhaustWithoutWait, "a hello with exhaustAllowed needs 'maxAwaitTimeMS'")
	}
	return h, nil
}

func (h *Request) parseAwait(version, wait bsonwalk.Value, current sdam.TopologyVersion) *command.Error {
	process := bsonwalk.Lookup(version.Document(), "processId")
	counter, hasCounter := bsonwalk.Lookup(version.Document(), "counter").Int()
	ms, hasWait := wait.Int()
	switch {
	case process.Type != bsoncore.TypeObjectID || !hasCounter:
		return command.Errorf(command.TypeMismatch, "'topologyVersion' must have an ObjectId 'processId' and a number 'counter'")
	case !hasWait:
		return command.Errorf(command.TypeMismatch, "'maxAwaitTimeMS' must be a number")
	case ms < 0:
		return command.Errorf(command.BadValue, "'maxAwaitTimeMS' must not be negative")
	}
	h.Awaitable, h.Seen.Counter = true, counter
	copy(h.Seen.ProcessID[:], process.Data)
	h.MaxAwait = time.Duration(min(ms, maxAwait.Milliseconds())) * time.Millisecond
	if h.Streams {
		h.MaxAwait = max(h.MaxAwait, minStreamAwait)
	}
	if h.Seen.ProcessID == current.ProcessID && counter > current.Counter {
		return command.Errorf(versionFromFuture, "the topologyVersion's counter %d is greater than the proxy's, %d", counter, current.Counter)
	}
	return nil
}

func parseClient(doc []byte) *Client {
	driver := bsonwalk.Lookup(doc, "driver").Document()
	return &Client{
		Application: name(bsonwalk.Lookup(doc, "application").Document(), "name"),
		Driver:      name(driver, "name"),
		Version:     name(driver, "version"),
	}
}

func name(doc []byte, key string) string {
	text := bsonwalk.Lookup(doc, key).Text()
	return strings.ToValidUTF8(string(text[:min(len(text), maxNameLength)]), "?")
}
