package traffic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

const (
	// pause follows each round, so that a client whose requests fail at once does not spin.
	pause = 10 * time.Millisecond
	// roundTimeout bounds one write and the read after it.
	roundTimeout = 2 * time.Minute
)

// Counters is clients that increment and read counters through a driver, so that
// their replies can be compared with what the database holds.
type Counters struct {
	collection *mongo.Collection
	clients    []*client
	load       *Load
}

// client owns one counter, so it knows what that must hold.
type client struct {
	id           int
	acknowledged int64
	failedWrites int64
	lastWrite    time.Time
	tally        Result
}

// Result is what the clients saw, beside what became of their writes.
type Result struct {
	Acknowledged int // writes
	Errors       int // of writes and reads
	FirstError   error
	// AppliedAnyway counts the writes that were reported as failed, yet counted.
	AppliedAnyway int
	// Wrong counts the readings of a counter, the last included, that only a lost or repeated write explains.
	Wrong int
	// LongestStall is the longest time between two acknowledged writes of one client.
	LongestStall time.Duration
}

// StartCounters makes a counter for each client in a collection that must be empty, and
// returns once every client has had a write acknowledged. All writes ask for a majority.
func StartCounters(ctx context.Context, collection *mongo.Collection, count int) (*Counters, error) {
	t := &Counters{collection: collection.Clone(options.Collection().SetWriteConcern(writeconcern.Majority()))}
	var documents []bson.M
	var clients []Client
	for id := range count {
		c := &client{id: id}
		t.clients, documents = append(t.clients, c), append(documents, bson.M{"_id": id, "n": 0})
		clients = append(clients, Client{
			Name: fmt.Sprint("client ", id), Pause: pause, Timeout: roundTimeout, KeepGoing: true,
			Jobs: []Job{{"writing", func(ctx context.Context) error { return c.round(ctx, t.collection) }}},
		})
	}
	if _, err := t.collection.InsertMany(ctx, documents); err != nil {
		return nil, fmt.Errorf("making the counters: %w", err)
	}
	t.load = Start(ctx, clients...)
	if err := t.Advance(); err != nil {
		return nil, errors.Join(err, t.load.Stop())
	}
	return t, nil
}

// Advance waits until every client has sent a further write and had it acknowledged.
func (t *Counters) Advance() error { return t.load.Advance() }

// Rest is that of a Load.
func (t *Counters) Rest() (resume func()) { return t.load.Rest() }

// Stop lets each client have its last reply, and checks the counters.
func (t *Counters) Stop(ctx context.Context) (Result, error) {
	if err := t.load.Stop(); err != nil {
		return Result{}, err
	}
	var sum Result
	for _, c := range t.clients {
		var n int64
		err := mongotest.Wait(ctx, "a counter's last reading", func(ctx context.Context) (err error) {
			n, err = c.read(ctx, t.collection)
			return err
		})
		if err != nil {
			return sum, err
		}
		sum.add(c, n)
	}
	return sum, nil
}

func (r *Result) add(c *client, counter int64) {
	r.Acknowledged += int(c.acknowledged)
	r.AppliedAnyway += int(min(max(counter-c.acknowledged, 0), c.failedWrites))
	r.Errors += c.tally.Errors
	r.FirstError = cmp.Or(r.FirstError, c.tally.FirstError)
	r.Wrong += c.tally.Wrong
	r.LongestStall = max(r.LongestStall, c.tally.LongestStall)
}

// round returns the write's error.
func (c *client) round(ctx context.Context, counters *mongo.Collection) error {
	_, err := counters.UpdateByID(ctx, c.id, bson.M{"$inc": bson.M{"n": 1}})
	if err != nil {
		c.failedWrites++
		c.failed(err)
	} else {
		c.wrote(time.Now())
	}
	if _, err := c.read(ctx, counters); err != nil {
		c.failed(err)
	}
	return err
}

func (c *client) wrote(now time.Time) {
	if c.acknowledged++; c.acknowledged > 1 {
		c.tally.LongestStall = max(c.tally.LongestStall, now.Sub(c.lastWrite))
	}
	c.lastWrite = now
}

func (c *client) failed(err error) {
	c.tally.Errors++
	c.tally.FirstError = cmp.Or(c.tally.FirstError, err)
}

func (c *client) read(ctx context.Context, counters *mongo.Collection) (int64, error) {
	var counter struct{ N int64 }
	if err := counters.FindOne(ctx, bson.M{"_id": c.id}).Decode(&counter); err != nil {
		return 0, err
	}
	c.judge(counter.N)
	return counter.N, nil
}

func (c *client) judge(counter int64) {
	if surplus := counter - c.acknowledged; surplus < 0 || surplus > c.failedWrites {
		c.tally.Wrong++
	}
}
