package sdam

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// ParseHello describes the server at address from its reply to hello or
// isMaster. A reply that is damaged or reports failure gives an Unknown server
// with Err set. The result shares no memory with reply; its IP, RTT, MinRTT and
// LastUpdate are the caller's to fill in.
func ParseHello(address string, reply bson.Raw) Server {
	if err := bsonwalk.Validate(reply); err != nil {
		return Server{Address: address, Err: fmt.Errorf("damaged hello reply: %w", err)}
	}
	if !wire.Succeeded(reply) {
		return Server{Address: address, Err: fmt.Errorf("hello failed: %w", wire.Failure(reply))}
	}
	var damage error
	s := fields{reply, &damage}.server()
	if damage != nil {
		s = Server{Err: damage}
	}
	s.Address = address
	return s
}

// fields reads a document's optional fields, and notes one of the wrong type.
type fields struct {
	doc    []byte
	damage *error
}

func (f fields) server() Server {
	lastWrite := f.child("lastWrite")
	return Server{
		Type:                  f.serverType(),
		LastWrite:             lastWrite.date("lastWriteDate"),
		MajorityWrite:         lastWrite.date("majorityWriteDate"),
		OpTime:                opTimeOf(bsonwalk.Lookup(lastWrite.doc, "opTime").Document()),
		MajorityOpTime:        opTimeOf(bsonwalk.Lookup(lastWrite.doc, "majorityOpTime").Document()),
		OperationTime:         timestampOf(f.doc, "operationTime"),
		ClusterTime:           slices.Clone(bsonwalk.Lookup(f.doc, "$clusterTime").Document()),
		MinWireVersion:        f.int("minWireVersion"),
		MaxWireVersion:        f.int("maxWireVersion"),
		MaxBSONObjectSize:     f.int("maxBsonObjectSize"),
		MaxMessageSize:        f.int("maxMessageSizeBytes"),
		MaxWriteBatchSize:     f.int("maxWriteBatchSize"),
		SessionTimeoutMinutes: f.number("logicalSessionTimeoutMinutes"),
		TopologyVersion:       f.topologyVersion(),
		cryptd:                f.flag("iscryptd"),
		SetName:               f.text("setName"),
		SetVersion:            f.number("setVersion"),
		ElectionID:            f.objectID("electionId"),
		Me:                    normalizeAddress(f.text("me")),
		Primary:               normalizeAddress(f.text("primary")),
		Hosts:                 f.addresses("hosts"),
		Passives:              f.addresses("passives"),
		Arbiters:              f.addresses("arbiters"),
		Tags:                  f.tags(),
		Extra:                 f.extra(),
	}
}

// usualFields are those that a mongod or a mongos may send, beside all that begin with a $.
var usualFields = strings.Fields(`ok ismaster isWritablePrimary helloOk secondary msg isreplicaset iscryptd info readOnly localTime connectionId
	topologyVersion operationTime lastWrite lastCommittedOpTime minWireVersion maxWireVersion maxBsonObjectSize maxMessageSizeBytes maxWriteBatchSize
	logicalSessionTimeoutMinutes compression saslSupportedMechs speculativeAuthenticate serviceId configsvr cwwc isImplicitDefaultMajorityWC
	setName setVersion electionId me primary hosts passives arbiters tags passive hidden arbiterOnly buildIndexes slaveDelay secondaryDelaySecs`)

func (f fields) extra() bson.Raw {
	var extra [][]byte
	for w := bsonwalk.Fields(f.doc); w.Next(); {
		if !bytes.HasPrefix(w.Key, []byte("$")) && !slices.ContainsFunc(usualFields, w.Is) {
			extra = append(extra, w.Element())
		}
	}
	if extra == nil {
		return nil
	}
	return bsoncore.BuildDocument(nil, extra...)
}

// opTimeOf rejects nothing, since the specification leaves an opTime's form to the server.
func opTimeOf(doc []byte) OpTime {
	term, _ := bsonwalk.Lookup(doc, "t").Int()
	return OpTime{timestampOf(doc, "ts"), term}
}

func timestampOf(doc []byte, key string) (t bson.Timestamp) {
	t.T, t.I, _ = bsonwalk.Lookup(doc, key).Raw().TimestampOK()
	return t
}

func (f fields) serverType() ServerType {
	writable := bsonwalk.Lookup(f.doc, "isWritablePrimary")
	if !writable.Present() {
		writable = bsonwalk.Lookup(f.doc, "ismaster")
	}
	switch {
	case f.flag("isreplicaset"):
		return RSGhost
	case f.text("msg") == "isdbgrid":
		return Mongos
	case f.text("setName") == "":
		return Standalone
	case f.flag("hidden"):
		return RSOther
	case writable.True():
		return RSPrimary
	case f.flag("secondary"):
		return RSSecondary
	case f.flag("arbiterOnly"):
		return RSArbiter
	}
	return RSOther
}

func (f fields) reject(key string) {
	*f.damage = fmt.Errorf("damaged hello reply: the field %s has an invalid value", key)
}

// get returns the zero Value for a field that is absent, null or rejected.
func (f fields) get(key string, types ...bsoncore.Type) bsonwalk.Value {
	v := bsonwalk.Lookup(f.doc, key)
	if slices.Contains(types, v.Type) {
		return v
	}
	if v.Present() && v.Type != bsoncore.TypeNull {
		f.reject(key)
	}
	return bsonwalk.Value{}
}

func (f fields) flag(key string) bool { return bsonwalk.Lookup(f.doc, key).True() }

func (f fields) text(key string) string { return string(f.get(key, bsoncore.TypeString).Text()) }

func (f fields) child(key string) fields {
	return fields{f.get(key, bsoncore.TypeEmbeddedDocument).Data, f.damage}
}

func (f fields) number(key string) *int64 {
	if n, ok := f.get(key, bsoncore.TypeInt32, bsoncore.TypeInt64, bsoncore.TypeDouble).Int(); ok {
		return &n
	}
	return nil
}

func (f fields) int(key string) int {
	if n := f.number(key); n != nil {
		return int(*n)
	}
	return 0
}

func (f fields) objectID(key string) (id bson.ObjectID) {
	copy(id[:], f.get(key, bsoncore.TypeObjectID).Data)
	return id
}

func (f fields) date(key string) time.Time {
	if v := f.get(key, bsoncore.TypeDateTime); v.Present() {
		return v.Raw().Time()
	}
	return time.Time{}
}

func (f fields) topologyVersion() *TopologyVersion {
	version := f.child("topologyVersion")
	counter := version.number("counter")
	if counter == nil {
		return nil
	}
	return &TopologyVersion{ProcessID: version.objectID("processId"), Counter: *counter}
}

func (f fields) addresses(key string) (list []string) {
	for w := bsonwalk.Fields(f.get(key, bsoncore.TypeArray).Data); w.Next(); {
		if len(w.Text()) == 0 {
			f.reject(key)
		}
		list = append(list, normalizeAddress(string(w.Text())))
	}
	slices.Sort(list)
	return slices.Compact(list)
}

func (f fields) tags() (tags map[string]string) {
	for w := bsonwalk.Fields(f.child("tags").doc); w.Next(); {
		if w.Type != bsoncore.TypeString {
			f.reject("tags")
		}
		if tags == nil {
			tags = map[string]string{}
		}
		tags[string(w.Key)] = string(w.Text())
	}
	return tags
}
