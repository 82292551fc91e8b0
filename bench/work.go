package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/opmsg"
)

const (
	database      = "bench"
	documentCount = 1000
	// smallDocument is a payload's size in bytes. A find's reply adds about 220.
	smallDocument = 100
	maxPayload    = 16_000_000
)

// payloads has no period, so that bytes repeated or out of order do not pass for it.
var payloads = sync.OnceValue(func() []byte {
	data := make([]byte, maxPayload)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for i := range data {
		data[i] = 'a' + data[i]%16 // so that it compresses to about half
	}
	return data
})

func document(id int64, size int) bsoncore.Document {
	return bsoncore.NewDocumentBuilder().AppendInt64("_id", id).AppendBinary("payload", 0, payloads()[:size]).Build()
}

func intact(doc []byte, size int) bool {
	return bytes.Equal(bsonwalk.Lookup(doc, "payload").Binary(), payloads()[:size])
}

// collectionOf names the collection whose documents have payloads of that size.
func collectionOf(size int) string { return "c" + strconv.Itoa(size) }

// work builds one client's request, which is then patched in place and sent again and again.
type work func(s session) *request

type request struct {
	message []byte
	// prepare, if set, runs once on the new connection.
	prepare func(context.Context, *wire.Conn) error
	// advance makes message the client's nth request.
	advance func(n int64)
	// check judges the body of the reply to the latest request, beyond its ok field.
	check func(reply []byte, t *tally) error
}

// session is what a driver adds to every command.
type session struct {
	client      int
	clusterTime bsoncore.Document
	connect     connector
}

// finish ends a command. A client's lsid is the same in each round, so that a real server's sessions do not pile up.
func (s session) finish(command *bsoncore.DocumentBuilder) bsoncore.Document {
	const uuid = 4
	id := binary.BigEndian.AppendUint64([]byte("bench-\x40\x00"), 1<<63|uint64(s.client))
	return command.
		StartDocument("lsid").AppendBinary("id", uuid, id).FinishDocument().
		AppendDocument("$clusterTime", s.clusterTime).
		AppendString("$db", database).
		Build()
}

// int64In returns the bytes of the first int64 field of that name, at any depth, for patching.
func int64In(message []byte, name string) []byte {
	header := bsoncore.AppendHeader(nil, bsoncore.TypeInt64, name)
	at := bytes.Index(message, header) + len(header)
	return message[at : at+8]
}

// find is a driver's findOne by _id. Clients walk the ids from different
// starts, so that a reply given to the wrong client or request is noticed.
func find(size int) work { return findWith(size, func(*bsoncore.DocumentBuilder) {}) }

// loneFind is never merged, since a comment is for the server to see.
var loneFind = findWith(smallDocument, func(b *bsoncore.DocumentBuilder) { b.AppendString("comment", "alone") })

// findWith adds further fields.
func findWith(size int, add func(*bsoncore.DocumentBuilder)) work {
	return func(s session) *request {
		command := bsoncore.NewDocumentBuilder().
			AppendString("find", collectionOf(size)).
			StartDocument("filter").AppendInt64("_id", 0).FinishDocument().
			AppendInt64("limit", 1).
			AppendBoolean("singleBatch", true)
		add(command)
		message := opmsg.AppendMsg(nil, 0, 0, 0, s.finish(command))
		id := int64In(message, "_id")
		return &request{
			message: message,
			advance: func(n int64) { binary.LittleEndian.PutUint64(id, uint64(n+int64(s.client)*37)%documentCount) },
			check:   func(reply []byte, _ *tally) error { return checkFound(reply, id, size) },
		}
	}
}

func checkFound(reply, id []byte, size int) error {
	batch := bsonwalk.Lookup(bsonwalk.Lookup(reply, "cursor").Document(), "firstBatch").Array()
	doc := bsonwalk.Lookup(batch, "0").Document()
	switch {
	case !bytes.Equal(bsonwalk.Lookup(doc, "_id").Data, id):
		return errors.New("a find did not return the document that it asked for")
	case !intact(doc, size):
		return errors.New("a find's document came back changed")
	}
	return nil
}

// insert sends count documents as a sequence. With retryable it carries a
// txnNumber, as from a driver with retryWrites on.
func insert(count, size int, retryable bool) work {
	return func(s session) *request {
		command := bsoncore.NewDocumentBuilder().AppendString("insert", collectionOf(size)).AppendBoolean("ordered", true)
		if retryable {
			command.AppendInt64("txnNumber", 0)
		}
		documents := opmsg.Sequence{Name: []byte("documents")}
		for i := range count {
			documents.Documents = append(documents.Documents, document(int64(i), size)...)
		}
		message := opmsg.AppendMsg(nil, 0, 0, 0, s.finish(command), documents)
		counter := int64In(message, "_id")
		if retryable {
			counter = int64In(message, "txnNumber")
		}
		return &request{
			message: message,
			advance: func(n int64) { binary.LittleEndian.PutUint64(counter, uint64(n)) },
			check:   func(reply []byte, t *tally) error { return checkInserted(reply, count, t) },
		}
	}
}

func checkInserted(reply []byte, count int, t *tally) error {
	if n, _ := bsonwalk.Lookup(reply, "n").Int(); n != int64(count) {
		return fmt.Errorf("an insert of %d documents reported %d stored intact", count, n)
	}
	t.inserts++
	if bsonwalk.Lookup(reply, "numbered").True() {
		t.numbered++
	}
	return nil
}
