package hello

import (
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/command"
	"github.com/mongoroute/mongoroute/sdam"
)

// Answer is everything that goes into a reply to hello.
type Answer struct {
	Face
	Version      sdam.TopologyVersion
	ConnectionID int32
	Time         time.Time
}

// Document returns the reply's body.
func (a *Answer) Document(to *Request) []byte {
	b := bsoncore.NewDocumentBuilder()
	if to.HelloOK {
		b.AppendBoolean("helloOk", true)
	}
	if to.Modern {
		b.AppendBoolean("isWritablePrimary", true)
	} else {
		b.AppendBoolean("ismaster", true)
	}
	b.AppendString("msg", "isdbgrid")
	b.AppendDocument("topologyVersion", versionDocument(a.Version))
	b.AppendInt32("maxBsonObjectSize", int32(a.MaxBSONObjectSize))
	b.AppendInt32("maxMessageSizeBytes", int32(a.MaxMessageSize))
	b.AppendInt32("maxWriteBatchSize", int32(a.MaxWriteBatchSize))
	b.AppendDateTime("localTime", a.Time.UnixMilli())
	if a.SessionTimeoutMinutes > 0 {
		b.AppendInt32("logicalSessionTimeoutMinutes", int32(a.SessionTimeoutMinutes))
	}
	b.AppendInt32("connectionId", a.ConnectionID)
	b.AppendInt32("minWireVersion", 0)
	b.AppendInt32("maxWireVersion", int32(a.MaxWireVersion))
	b.AppendBoolean("readOnly", false)
	return b.AppendDouble("ok", 1).Build()
}

// Leaving returns the reply that tells drivers to stop choosing this proxy.
func Leaving(version sdam.TopologyVersion) []byte {
	doc := command.Errorf(command.ShutdownInProgress, "the proxy is shutting down").Document()
	return bsoncore.BuildDocument(nil, doc[4:len(doc)-1],
		bsoncore.AppendDocumentElement(nil, "topologyVersion", versionDocument(version)))
}

func versionDocument(v sdam.TopologyVersion) []byte {
	return bsoncore.NewDocumentBuilder().AppendObjectID("processId", v.ProcessID).AppendInt64("counter", v.Counter).Build()
}
