package main

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/opmsg"
)

const (
	// responderVariable makes this program the instant responder, on the address that it holds.
	responderVariable = "BENCH_RESPONDER"
	responderSet      = "bench"
)

// serveResponder poses as a replica set's only member, and answers from
// templates so fast that the contender in front of it is the bottleneck.
func serveResponder(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	if file := os.Getenv(certificateVariable); file != "" {
		return respondOverTLS(listener, file)
	}
	if err := respondAsSets(listener.Addr().(*net.TCPAddr).Port); err != nil {
		return err
	}
	return respondOn(listener)
}

func respondOn(listener net.Listener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go (&conversation{conn: conn, found: map[int]findReply{}, batches: map[string]findReply{}}).run()
	}
}

// conversation is the responder's side of one connection, with its own copies of the replies, to patch.
type conversation struct {
	conn       net.Conn
	collection string            // of the latest command
	size       int               // of that collection's payloads
	found      map[int]findReply // by size, since a pooled connection serves several
	inserted   []byte
	insertedAs outcome
	batches    map[string]findReply // by collection; their id is the cursor's
}

type findReply struct{ message, id []byte }

type outcome struct {
	stored   int32
	numbered bool
}

// run ends at the first fault, which the client then reports as its own.
func (c *conversation) run() {
	defer c.conn.Close()
	reader := messageReader{from: c.conn}
	for {
		message, err := reader.next()
		if err != nil {
			return
		}
		header, _ := opmsg.ParseHeader(message) // next has checked it
		msg, err := opmsg.ParseMsg(message)
		if err != nil {
			return
		}
		reply := c.answer(msg)
		opmsg.SetIDs(reply, header.RequestID+1, header.RequestID)
		if _, err := c.conn.Write(reply); err != nil {
			return
		}
	}
}

func (c *conversation) answer(msg opmsg.Msg) []byte {
	command := bsonwalk.Fields(msg.Body)
	switch command.Next(); {
	case command.Is("find") && c.use(command.Text()) && !bsonwalk.Lookup(msg.Body, "hint").Present(): // it refuses merged finds, so that each is forwarded
		return c.find(msg)
	case command.Is("insert") && c.use(command.Text()):
		return c.insert(msg)
	case command.Is("hello"), command.Is("isMaster"), command.Is("ismaster"):
		return success(role(c.conn.LocalAddr().(*net.TCPAddr)))
	case command.Is("aggregate"):
		return c.nextBatch(binary.LittleEndian.AppendUint64(nil, rand.Uint64()>>1|1), command.Text())
	case command.Is("getMore"):
		return c.nextBatch(command.Data, bsonwalk.Lookup(msg.Body, "collection").Text())
	case command.Is("listCollections"):
		entry := bsoncore.NewDocumentBuilder().StartDocument("info").AppendBinary("uuid", bson.TypeBinaryUUID, make([]byte, 16)).FinishDocument()
		return success(bsoncore.NewDocumentBuilder().StartDocument("cursor").AppendArray("firstBatch", bsoncore.NewArrayBuilder().AppendDocument(entry.Build()).Build()).FinishDocument())
	case command.Is("ping"), command.Is("endSessions"), command.Is("commitTransaction"):
		return success(bsoncore.NewDocumentBuilder())
	}
	return opmsg.AppendMsg(nil, 0, 0, 0, bsoncore.NewDocumentBuilder().AppendDouble("ok", 0).AppendInt32("code", 59).
		AppendString("errmsg", fmt.Sprintf("the responder cannot answer this %s", command.Key)).Build())
}

// use reports whether a collection's name is one of collectionOf's.
func (c *conversation) use(collection []byte) bool {
	if string(collection) == c.collection {
		return true
	}
	size, err := strconv.Atoi(strings.TrimPrefix(string(collection), "c"))
	if err != nil || size < 0 || size > maxPayload {
		return false
	}
	c.collection, c.size = string(collection), size
	return true
}

func (c *conversation) find(msg opmsg.Msg) []byte {
	template := c.found[c.size]
	if template.message == nil {
		template.message = success(bsoncore.NewDocumentBuilder().StartDocument("cursor").
			AppendArray("firstBatch", bsoncore.NewArrayBuilder().AppendDocument(document(0, c.size)).Build()).
			AppendInt64("id", 0).
			AppendString("ns", database+"."+c.collection).
			FinishDocument())
		template.id = int64In(template.message, "_id")
		c.found[c.size] = template
	}
	copy(template.id, bsonwalk.Lookup(bsonwalk.Lookup(msg.Body, "filter").Document(), "_id").Data)
	return template.message
}

// exported names the collection whose batches have a thousand documents of a kilobyte. Others' have one small one.
const exported = "exported"

// nextBatch is of a cursor that never ends.
func (c *conversation) nextBatch(id, collection []byte) []byte {
	template := c.batches[string(collection)]
	if template.message == nil {
		count, size, documents := 1, smallDocument, bsoncore.NewArrayBuilder()
		if string(collection) == exported {
			count, size = 1000, 1000
		}
		for i := range count {
			documents.AppendDocument(document(int64(i), size))
		}
		template.message = success(bsoncore.NewDocumentBuilder().StartDocument("cursor").AppendInt64("id", 0).AppendArray("nextBatch", documents.Build()).FinishDocument())
		template.id = int64In(template.message, "id")
		c.batches[string(collection)] = template
	}
	copy(template.id, id)
	return template.message
}

// insert counts the documents that arrived unchanged, and tells the client whether a txnNumber came with them.
func (c *conversation) insert(msg opmsg.Msg) []byte {
	got := outcome{numbered: bsonwalk.Lookup(msg.Body, "txnNumber").Present()}
	for sequence := range msg.Sequences() {
		for doc := range sequence.Documents.All() {
			if intact(doc, c.size) {
				got.stored++
			}
		}
	}
	if c.inserted == nil || got != c.insertedAs {
		c.insertedAs = got
		c.inserted = success(bsoncore.NewDocumentBuilder().AppendInt32("n", got.stored).
			AppendObjectID("electionId", electionID).
			StartDocument("opTime").AppendTimestamp("ts", epoch, 1).AppendInt64("t", 1).FinishDocument().
			AppendBoolean("numbered", got.numbered))
	}
	return c.inserted
}

var (
	electionID = bson.ObjectID{0x7f, 0xff, 0xff, 0xff, 11: 1}
	epoch      = uint32(time.Now().Unix())
)

// role has no topologyVersion, so that monitors poll and no hello has to wait.
func role(own *net.TCPAddr) *bsoncore.DocumentBuilder {
	members, hosts := setOf(own), bsoncore.NewArrayBuilder()
	for _, member := range members {
		hosts.AppendString(member)
	}
	primary := own.String() == members[0]
	return bsoncore.NewDocumentBuilder().
		AppendBoolean("ismaster", primary).AppendBoolean("isWritablePrimary", primary).AppendBoolean("secondary", !primary).
		AppendBoolean("helloOk", true).
		AppendString("setName", responderSet).AppendInt32("setVersion", 1).AppendObjectID("electionId", electionID).
		AppendArray("hosts", hosts.Build()).
		AppendString("primary", members[0]).AppendString("me", own.String()).
		StartDocument("lastWrite").AppendDateTime("lastWriteDate", time.Now().UnixMilli()).FinishDocument().
		AppendInt32("maxBsonObjectSize", 16<<20).AppendInt32("maxMessageSizeBytes", opmsg.MaxMessageSize).
		AppendInt32("maxWriteBatchSize", 100_000).AppendInt32("logicalSessionTimeoutMinutes", 30).
		AppendInt32("minWireVersion", 0).AppendInt32("maxWireVersion", 25)
}

// success ends a reply as a replica set's member does.
func success(reply *bsoncore.DocumentBuilder) []byte {
	return opmsg.AppendMsg(nil, 0, 0, 0, reply.AppendDouble("ok", 1).
		StartDocument("$clusterTime").AppendTimestamp("clusterTime", epoch, 1).
		StartDocument("signature").AppendBinary("hash", 0, make([]byte, 20)).AppendInt64("keyId", 0).FinishDocument().
		FinishDocument().
		AppendTimestamp("operationTime", epoch, 1).
		Build())
}
