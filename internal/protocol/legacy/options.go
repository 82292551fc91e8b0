package legacy

import (
	"slices"
	"strings"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// modernize removes or renames the options that servers no longer take.
func modernize(c call) call {
	if concern := c.get("writeConcern").Document(); bsonwalk.Lookup(concern, "getLastError").Present() {
		c.body = edited(c.body, "writeConcern", document(except(concern, "getLastError"))) // mgo's
	}
	c.body = modernBody(c.name(), c.body)
	return c
}

func modernBody(name string, body []byte) []byte {
	switch name {
	case "explain":
		// No server explains an explain, and each level would copy the whole command.
		if inner := (call{body: bsonwalk.Lookup(body, name).Document()}); inner.body != nil && inner.name() != name {
			return edited(body, name, modernBody(inner.name(), inner.body))
		}
	case "find":
		// Documents no longer move, so a scan meets each once without snapshot.
		return document(except(body, "snapshot", "maxScan", "partial"), field("allowPartialResults", bsonwalk.Lookup(body, "partial")))
	case "count":
		// Servers once ignored what they did not know here, and drivers passed their own options along.
		return document(except(body, "readPreference", "batchSize", "sort", "timeout", "slaveOk", "raw"))
	case "create", "collMod":
		return document(except(body, "usePowerOf2Sizes", "noPadding", "flags"))
	case "createUser", "updateUser":
		return withOldDigest(body)
	}
	return body
}

// optionOwner returns what modernize has changed in a command of that name.
func optionOwner(name string) string {
	if slices.Contains(strings.Fields("explain find count create collMod createUser updateUser"), name) {
		return name
	}
	return "a write concern"
}

func isOldFindOption(key []byte) bool {
	return string(key) == "snapshot" || string(key) == "maxScan" || string(key) == "partial"
}

// withOldDigest limits a password that the driver has digested to SCRAM-SHA-1, the one mechanism that it can serve.
func withOldDigest(body []byte) []byte {
	digest := bsonwalk.Lookup(body, "digestPassword")
	if !digest.Present() || digest.True() || !bsonwalk.Lookup(body, "pwd").Present() || bsonwalk.Lookup(body, "mechanisms").Present() {
		return body
	}
	return document(fieldsOf(body), bsonwalk.AppendStrings(nil, "mechanisms", []string{"SCRAM-SHA-1"}))
}

// edited returns doc with another document at key.
func edited(doc []byte, key string, value []byte) []byte {
	return command.Replace(doc, key, embedded(key, value))
}
