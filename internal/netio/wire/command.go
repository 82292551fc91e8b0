package wire

import (
	"fmt"
	"runtime"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/version"
)

// Handshake returns the first command of a connection. It says isMaster, which
// every server knows, and offers to go on with hello.
func Handshake(appName string, extra ...bsoncore.Element) bsoncore.Document {
	return NamedHandshake(appName, "", extra...)
}

// NamedHandshake also gives the connection a name, unless that is empty. $currentOp shows it
// as clientMetadata.platform, and a mongos passes it on to the shards.
func NamedHandshake(appName, name string, extra ...bsoncore.Element) bsoncore.Document {
	client := bsoncore.NewDocumentBuilder()
	if appName != "" {
		client.StartDocument("application").AppendString("name", appName).FinishDocument()
	}
	client.StartDocument("driver").AppendString("name", "mongoroute").AppendString("version", version.String()).FinishDocument()
	client.StartDocument("os").AppendString("type", runtime.GOOS).AppendString("architecture", runtime.GOARCH).FinishDocument()
	if name != "" {
		client.AppendString("platform", name)
	}

	start, doc := bsoncore.AppendDocumentStart(nil)
	doc = bsoncore.AppendInt32Element(doc, "isMaster", 1)
	doc = bsoncore.AppendBooleanElement(doc, "helloOk", true)
	doc = bsoncore.AppendStringElement(doc, "backpressure", "2") // the revision of the overload rules that we follow
	doc = bsoncore.AppendDocumentElement(doc, "client", client.Build())
	for _, e := range extra {
		doc = append(doc, e...)
	}
	doc = bsoncore.AppendStringElement(doc, "$db", "admin")
	doc, _ = bsoncore.AppendDocumentEnd(doc, start)
	return doc
}

// OfferCompressors returns the fields that offer compression in a Handshake.
func OfferCompressors(names []string) []bsoncore.Element {
	return []bsoncore.Element{bsonwalk.AppendStrings(nil, "compression", names)}
}

// Compressors returns those that a handshake's reply lists.
func Compressors(hello []byte) []string { return bsonwalk.Lookup(hello, "compression").Strings() }

// CommandError is a reply whose ok field is not 1.
type CommandError struct {
	Code    int32
	Message string
	Reply   bsoncore.Document
}

func (e *CommandError) Error() string { return fmt.Sprintf("%s (code %d)", e.Message, e.Code) }

// Check returns a *CommandError unless reply reports success.
func Check(reply bsoncore.Document) error {
	if Succeeded(reply) {
		return nil
	}
	failure := Failure(reply)
	failure.Reply = reply
	return failure
}

// Succeeded reports whether a reply's ok field is 1 or true.
func Succeeded(reply []byte) bool {
	ok := bsonwalk.Lookup(reply, "ok")
	n, _ := ok.Int()
	return n == 1 || ok.Type == bsoncore.TypeBoolean && ok.True()
}

// Failure copies the code and message of a reply or a writeConcernError.
func Failure(doc []byte) *CommandError {
	code, _ := bsonwalk.Lookup(doc, "code").Int()
	return &CommandError{Code: int32(code), Message: string(bsonwalk.Lookup(doc, "errmsg").Text())}
}
