package e2e

import (
	"bytes"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestAMessageMayArriveInAnyPieces(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: anyServer(t).URI(), loops: 1}).spread()
	c, other := a.dial(), a.dial()
	sizes := []int{1, 3, 5, 16, 21}
	for _, size := range sizes {
		message := c.msg(checksumPresent, c.body("insert", coll), c.sequence("documents", doc("_id", size, "v", -size)))
		for piece := range slices.Chunk(message, size) {
			c.write(piece)
			// The one loop reads each piece by itself, and reuses its buffer in between.
			other.ok("isMaster", 1)
		}
		accepted(t, c.reply())
		equal(t, "v", c.value(size), -size)
	}
}

func TestRequestsSentTogetherAreAnsweredInOrder(t *testing.T) {
	t.Parallel()
	c := startProxy(t, proxyOptions{uri: anyServer(t).URI()}).spread().dial()
	const rounds = 50
	var all []byte
	for i := range rounds {
		all = slices.Concat(all, c.msg(0, c.body(insertOf(doc("_id", i))...)), c.msg(0, c.body("isMaster", 1)), c.msg(0, c.body("count", coll)))
	}
	c.write(all)
	for i := range rounds {
		equal(t, "inserted", number(t, c.answerTo(3*i+1).body, "n"), 1)
		equal(t, "it is a hello", has(c.answerTo(3*i+2).body, "ismaster"), true)
		equal(t, "count", number(t, c.answerTo(3*i+3).body, "n"), i+1)
	}
}

func TestSectionsMayComeInAnyOrderWithOrWithoutAChecksum(t *testing.T) {
	t.Parallel()
	c := startProxy(t, proxyOptions{uri: anyCluster(t)}).spread().dial()
	const unknownOptionalFlag = 1 << 20
	inserted := 0
	for _, flags := range []int{0, checksumPresent, exhaustAllowed, unknownOptionalFlag} {
		body, documents := c.body("insert", coll), c.sequence("documents", doc("v", 1), doc("v", 2))
		for _, sections := range [][][]byte{{body, documents}, {documents, body}, {c.body(insertOf(doc("v", 1), doc("v", 2))...)}} {
			c.write(c.msg(flags, sections...))
			equal(t, "n", number(t, accepted(t, c.reply()), "n"), 2)
			inserted += 2
		}
		c.write(c.msg(flags&^exhaustAllowed, c.body("isMaster", 1)))
		accepted(t, c.reply())
	}
	equal(t, "documents", c.count(), inserted)
}

func TestTheLargestMessageAndLargeRepliesPassIntact(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: anyServer(t).URI()}).spread()
	c := a.dial()
	defer a.direct(anyServer(t)).ok("dropDatabase", 1)
	pattern := bytes.Repeat([]byte("0123456789abcdefghijk"), 16_000_000/21+1)
	insert := func(blobs ...[]byte) []byte {
		var documents []bson.D
		for i, blob := range blobs {
			documents = append(documents, doc("_id", i, "blob", blob))
		}
		return c.msg(checksumPresent, c.body("insert", coll), c.sequence("documents", documents...))
	}
	overhead := len(insert([]byte{}, []byte{}, []byte{}))
	blobs := [][]byte{pattern[:16_000_000], pattern[1:16_000_001], pattern[2 : 16_000_002-overhead]}
	message := insert(blobs...)
	equal(t, "message length", len(message), largestMessage)

	c.write(message)
	equal(t, "n", number(t, accepted(t, c.reply()), "n"), 3)
	for i, want := range blobs {
		_, got := batch(t, c.run("find", coll, "filter", doc("_id", i)))[0].Lookup("blob").Binary()
		equal(t, "the document came back intact", bytes.Equal(got, want), true)
	}
}

func TestACommandThatTheProxyDoesNotKnowReachesTheServer(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: anyCluster(t)}).spread()
	c := a.dial()
	echoed := c.ok("echo", 1, "payload", doc("nested", bson.A{1, "two"}))
	equal(t, "echo", text(echoed, "echo", "payload", "nested", "1"), "two")

	got, want := c.run("noSuchCommand", 1), a.direct(a.primary()).run("noSuchCommand", 1)
	refusedWith(t, got, codeCommandNotFound)
	equal(t, "errmsg", text(got, "errmsg"), text(want, "errmsg"))
}

func TestUnacknowledgedWritesKeepTheirOrderAgainstLaterRequests(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: anyCluster(t) + "&minPoolSize=4"}).spread()
	a.seed(1)
	c := a.dial()
	for round := range 50 {
		var writes []byte
		for v := range 4 {
			flags := v % 2 * checksumPresent
			writes = append(writes, c.unacknowledged(flags, updateOf(0, doc("$set", doc("v", 10*round+v)))...)...)
		}
		c.write(writes)
		equal(t, "v", c.value(0), 10*round+3)
	}
}

func TestAFailedUnacknowledgedWriteGetsNoReply(t *testing.T) {
	t.Parallel()
	c := startProxy(t, proxyOptions{uri: anyServer(t).URI()}).spread().dial()
	for range 2 {
		c.write(c.unacknowledged(0, insertOf(doc("_id", 0))...))
	}
	c.write(c.unacknowledged(0, "insert", coll, "documents", "not an array"))
	c.write(c.unacknowledged(0, insertOf(doc("_id", 1))...))
	equal(t, "documents", c.count(), 2)
}

func TestAFastUnacknowledgedLoaderLosesNothing(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: anyServer(t).URI()}).spread()
	loader, server := a.dial(), a.direct(anyServer(t))
	defer server.ok("dropDatabase", 1)
	const documents = 1000
	blob := make([]byte, 64<<10)
	for i := range documents {
		loader.write(loader.unacknowledged(0, insertOf(doc("_id", i, "blob", blob))...))
	}
	must(t, loader.conn.Close())
	awaitCount(t, "documents", documents, func() int { return number(t, server.ok("count", coll), "n") })
}
