package e2e

import (
	"context"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// withFewLongWaits stands in for the default, three times which would be 3,000 change streams.
var withFewLongWaits = jamPath{name: "with pool.longWaits at 10", cluster: "pool: {longWaits: 10}"}

// changeStream is one on a connection of its own.
type changeStream struct {
	*client
	collection string
	id         int64
}

func (j *jam) watch(collection string) changeStream {
	j.t.Helper()
	c := j.join()
	return changeStream{c, collection, cursorID(j.t, c.run("aggregate", collection, "pipeline", bson.A{doc("$changeStream", doc())}, "cursor", doc()))}
}

// ask requests one event, however long that takes.
func (s changeStream) ask() {
	s.t.Helper()
	s.send("getMore", s.id, "collection", s.collection, "batchSize", 1, "maxTimeMS", forever)
}

func jamIdleStreams(t *testing.T, _ failoverSet, j *jam) {
	const idleStreams, places, events = 30, 12, 20 // a thirteenth place is not for idle streams
	j.join().ok("create", "idle")
	// The busy stream's requests follow each other with no gap, so it is busy however slow the machine is.
	busy := j.watch(coll)
	for range events {
		busy.ask()
	}
	j.awaitRunning(j.server, "getMore", 1)

	// No idle stream's turn ends, so a busy one that waited for that would wait for ever.
	// On 4.2 the fail points that take a lock leave the getMore with one that it cannot yield, so it sees no new event.
	const holdGetMore = "waitWithPinnedCursorDuringGetMoreBatch"
	must(t, j.server.FailPoint(t.Context(), holdGetMore, "alwaysOn", doc("nss", j.db+".idle", "shouldNotdropLock", true)))
	endTurns := func() { must(t, j.server.FailPoint(context.Background(), holdGetMore, "off", nil)) }
	t.Cleanup(endTurns)
	idle := make([]changeStream, idleStreams)
	for i := range idle {
		idle[i] = j.watch("idle")
		idle[i].ask()
	}
	j.awaitQueued(idleStreams + 1 - places)
	await(t, "idle streams to be held", func() bool {
		return len(j.operations(j.server, "ns", j.db+".idle", "$or", bson.A{doc("failpointMsg", holdGetMore), doc("msg", holdGetMore)})) >= places-1
	})

	bystander := j.join()
	bystander.readsGoOn()
	bystander.ok(insertOf(numbered(largeID + 1 + events)[largeID+1:]...)...)
	for i := range events {
		found := batch(t, busy.answerTo(busy.lastID-events+1+i).body)
		equal(t, "events in a batch", len(found), 1)
		equal(t, "the event's _id", number(t, found[0], "documentKey", "_id"), largeID+1+i)
	}
	j.awaitQueued(idleStreams - places)

	// The last stream gets its turn, though the first ones keep their places until there is an event.
	if endTurns(); !j.bypass {
		last := idle[idleStreams-1]
		equal(t, "events in a turn", len(batch(t, last.reply())), 0)
		last.ask()
	}
	bystander.ok("insert", "idle", "documents", numbered(1))
	for _, s := range idle {
		await(t, "an idle stream's event", func() bool {
			found := batch(t, s.reply())
			if len(found) == 0 {
				s.ask()
			}
			return len(found) == 1
		})
	}
}
