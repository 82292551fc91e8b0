package legacy

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"maps"
	"slices"
	"strings"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/opmsg"
)

// removedCommands are the commands that cannot be emulated, with what to do instead.
var removedCommands = map[string]string{
	"eval":           evalAdvice,
	"$eval":          evalAdvice,
	"group":          "use aggregate with $group",
	"copydb":         copyAdvice,
	"clone":          copyAdvice,
	"getPrevError":   previousAdvice,
	"getpreverror":   previousAdvice,
	"repairDatabase": "use compact, or mongod --repair",
}

const (
	evalAdvice     = "run the code in the application, or use an aggregation pipeline"
	copyAdvice     = "use mongodump and mongorestore"
	previousAdvice = "call getLastError after each write, or use a write concern"
)

// command runs a command as the servers of its time did.
func (s *Session) command(c call, then continuation) Step {
	name := c.name()
	if feature := droppedFeature(name, c); feature != "" {
		s.Host.Note(feature)
	}
	if isGetLastError(name) {
		return s.getLastError(c, then)
	}
	s.last.markStale()
	if advice := removedCommands[name]; advice != "" {
		return then(failure(command.CommandNotFound, "no such command: '%s': servers have dropped it, and it cannot be emulated; %s", name, advice))
	}
	noted := func(reply []byte) Step {
		s.noteCursor(name, reply)
		return then(reply)
	}
	c = modernize(c)
	switch {
	case name == "getnonce":
		return then(nonce())
	case name == "resetError" || name == "reseterror":
		return then(command.Success())
	case name == "geoNear":
		return s.geoNear(c, then)
	case name == "parallelCollectionScan":
		return s.parallelScan(c, then)
	case name == "aggregate" && !c.get("cursor").Present() && !c.get("explain").True():
		return s.inlineAggregate(c, then)
	case name == "find" && (c.collection() == namespaceCatalog || c.collection() == indexCatalog):
		return s.findInCatalog(c, then)
	case writes(opmsg.AppendMsg(nil, 0, 0, 0, document(only(c.body, name, "pipeline", "out")))):
		return s.writeCommand(c, noted)
	}
	return s.send(c, noted)
}

// droppedFeature returns what servers would refuse in a command, or nothing.
func droppedFeature(name string, c call) string {
	for _, dropped := range droppedCommands {
		if strings.EqualFold(name, dropped) {
			return dropped
		}
	}
	switch {
	case name == "aggregate" && !c.get("cursor").Present() && !c.get("explain").True():
		return "aggregate with no cursor"
	case name == "find" && (c.collection() == namespaceCatalog || c.collection() == indexCatalog):
		return c.collection()
	case !bytes.Equal(modernize(c).body, c.body) || name == "find" && c.get("ntoreturn").Present():
		return "an old option of " + optionOwner(name)
	}
	return ""
}

var droppedCommands = slices.Concat(strings.Fields("getLastError getPrevError resetError getnonce geoNear parallelCollectionScan"),
	slices.Sorted(maps.Keys(removedCommands)), droppedLater)

// droppedLater are the commands that 4.2 has and 8.0 lacks. They are passed on, and the server decides.
var droppedLater = strings.Fields(`availableQueryOptions cloneCollection driverOIDTest geoSearch getFreeMonitoringStatus setFreeMonitoring
	planCacheListPlans planCacheListQueryShapes repairCursor shardConnPoolStats touch`)

func isGetLastError(name string) bool { return name == "getLastError" || name == "getlasterror" }

// writes reports whether an OP_MSG is known to write.
func writes(message []byte) bool {
	var r command.Request
	return r.Parse(message) == nil && (r.Kind == command.Write || r.Kind == command.Output)
}

// nonce is for mgo, which closes a socket that gets none. Its only use, MONGODB-CR, is refused.
func nonce() []byte {
	var n [8]byte
	_, _ = rand.Read(n[:]) // it cannot fail
	return command.Success(text("nonce", hex.EncodeToString(n[:])))
}

// Handles reports whether an OP_MSG is for Begin: it holds a command or an option
// that servers have dropped. s is nil for a connection that has no Session.
// Every OP_MSG must be shown to it, and it allocates nothing.
func (s *Session) Handles(message []byte) bool {
	written := s != nil && s.last != nil
	w := bsonwalk.Fields(awaitedBody(message))
	w.Next()
	switch string(w.Key) {
	case "getLastError", "getlasterror":
		return written
	case "find":
		for w.Next() {
			if isOldFindOption(w.Key) || w.Is("ntoreturn") {
				return true
			}
		}
	case "getnonce", "geoNear", "parallelCollectionScan", "eval", "$eval", "group", "copydb", "clone", "repairDatabase":
		return true
	default:
		if slices.ContainsFunc(droppedLater, w.Is) {
			return true
		}
	}
	if written {
		s.last.markStale()
		s.last.wroteInMsg = s.last.wroteInMsg || writes(message)
	}
	return false
}

// awaitedBody returns the body of an OP_MSG that has no flags. With more sections, it is not a valid document.
func awaitedBody(message []byte) []byte {
	const flagsAndKind = "\x00\x00\x00\x00\x00"
	body, plain := bytes.CutPrefix(message[opmsg.HeaderSize:], []byte(flagsAndKind))
	if !plain {
		return nil
	}
	return body
}

func (s *Session) msg(message []byte) Step {
	m, err := opmsg.ParseMsg(message)
	if err != nil {
		return s.replyInMsg(failure(command.ProtocolError, "%v", err))
	}
	if err := validate(m.Body); err != nil {
		return s.replyInMsg(failure(command.InvalidBSON, "%v", err))
	}
	return s.command(call{
		db:         stringAt(m.Body, "$db"),
		body:       document(except(m.Body, "$db", "$readPreference")),
		preference: field("$readPreference", bsonwalk.Lookup(m.Body, "$readPreference")),
	}, func(reply []byte) Step { return s.replyInMsg(s.Host.WithTimes(reply)) })
}
