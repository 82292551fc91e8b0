package hello

import (
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/sdam"
)

// Set is a replica set whose members are the proxy's listeners.
type Set struct {
	Name, Address string
	Hosts         []string // the primary first
	Tags          map[string]string
}

func (s *Set) isSecondary() bool { return s != nil && s.Address != s.Hosts[0] }

// Answer is everything that goes into a reply to hello.
type Answer struct {
	Limits
	Set          *Set // nil to answer as a mongos, or as a standalone
	Standalone   bool
	Version      sdam.TopologyVersion
	ConnectionID int32
	Time         time.Time
	Times        Times

	Compressors []string // that the listener offers
	Mechanisms  []string // for saslSupportedMechs
	Challenge   [][]byte // the fields that answer speculativeAuthenticate
}

// usualSize spares each new client a trail of small garbage, which would lie
// between the small objects that the client keeps.
const usualSize = 768

// Document returns the reply's body.
func (a *Answer) Document(to *Request) []byte {
	start, doc := bsoncore.AppendDocumentStart(make([]byte, 0, usualSize))
	if to.HelloOK {
		doc = bsoncore.AppendBooleanElement(doc, "helloOk", true)
	}
	if to.Modern {
		doc = bsoncore.AppendBooleanElement(doc, "isWritablePrimary", !a.Set.isSecondary())
	} else {
		doc = bsoncore.AppendBooleanElement(doc, "ismaster", !a.Set.isSecondary())
	}
	if a.Set != nil {
		doc = a.appendSet(doc)
	} else if !a.Standalone {
		doc = bsoncore.AppendStringElement(doc, "msg", "isdbgrid")
	}
	doc = appendVersion(doc, a.Version)
	doc = bsoncore.AppendDateTimeElement(doc, "localTime", a.Time.UnixMilli())
	doc = bsoncore.AppendInt32Element(doc, "connectionId", a.ConnectionID)
	doc = bsoncore.AppendDoubleElement(a.appendAnswers(a.appendLimits(doc), to), "ok", 1)
	doc = a.Times.AppendClock(doc)
	doc, _ = bsoncore.AppendDocumentEnd(doc, start) // start is in it
	return doc
}

func (a *Answer) appendSet(doc []byte) []byte {
	doc = bsoncore.AppendBooleanElement(doc, "secondary", a.Set.isSecondary())
	doc = bsoncore.AppendStringElement(doc, "setName", a.Set.Name)
	doc = bsoncore.AppendInt32Element(doc, "setVersion", 1)
	doc = bsonwalk.AppendStrings(doc, "hosts", a.Set.Hosts)
	doc = bsoncore.AppendStringElement(doc, "primary", a.Set.Hosts[0])
	doc = bsoncore.AppendStringElement(doc, "me", a.Set.Address)
	if len(a.Set.Tags) > 0 {
		tags := bsoncore.NewDocumentBuilder()
		for _, name := range slices.Sorted(maps.Keys(a.Set.Tags)) {
			tags.AppendString(name, a.Set.Tags[name])
		}
		doc = bsoncore.AppendDocumentElement(doc, "tags", tags.Build())
	}
	return a.Times.appendLastWrite(doc, a.Time)
}

func (l *Limits) appendLimits(doc []byte) []byte {
	doc = bsoncore.AppendInt32Element(doc, "maxBsonObjectSize", int32(l.MaxBSONObjectSize))
	doc = bsoncore.AppendInt32Element(doc, "maxMessageSizeBytes", int32(l.MaxMessageSize))
	doc = bsoncore.AppendInt32Element(doc, "maxWriteBatchSize", int32(l.MaxWriteBatchSize))
	if l.SessionTimeoutMinutes > 0 {
		doc = bsoncore.AppendInt32Element(doc, "logicalSessionTimeoutMinutes", int32(l.SessionTimeoutMinutes))
	}
	doc = bsoncore.AppendInt32Element(doc, "minWireVersion", 0)
	doc = bsoncore.AppendInt32Element(doc, "maxWireVersion", int32(max(l.MaxWireVersion, oldestWireVersion)))
	doc = append(doc, l.Extra...)
	return bsoncore.AppendBooleanElement(doc, "readOnly", false)
}

// appendAnswers appends what is said only to those who ask.
func (a *Answer) appendAnswers(doc []byte, to *Request) []byte {
	if to.LoadBalanced {
		doc = bsoncore.AppendObjectIDElement(doc, "serviceId", a.Version.ProcessID)
	}
	common := slices.DeleteFunc(slices.Clone(to.Compressors), func(name string) bool { return !slices.Contains(a.Compressors, name) })
	doc = bsonwalk.AppendStrings(doc, "compression", common)
	doc = bsonwalk.AppendStrings(doc, "saslSupportedMechs", a.Mechanisms)
	if a.Challenge != nil {
		doc = bsoncore.AppendDocumentElement(doc, "speculativeAuthenticate", bsoncore.BuildDocument(nil, a.Challenge...))
	}
	return doc
}

// ShuttingDown returns the reply that tells drivers to stop choosing this proxy.
func ShuttingDown(version sdam.TopologyVersion) []byte {
	doc := command.Errorf(command.ShutdownInProgress, "the proxy is shutting down").Document()
	return bsoncore.BuildDocument(nil, doc[4:len(doc)-1], appendVersion(nil, version))
}

func appendVersion(doc []byte, v sdam.TopologyVersion) []byte {
	start, doc := bsoncore.AppendDocumentElementStart(doc, "topologyVersion")
	doc = bsoncore.AppendInt64Element(bsoncore.AppendObjectIDElement(doc, "processId", v.ProcessID), "counter", v.Counter)
	doc, _ = bsoncore.AppendDocumentEnd(doc, start) // start is in it
	return doc
}
