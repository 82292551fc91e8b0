package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
	"gopkg.in/mgo.v2"
	mgobson "gopkg.in/mgo.v2/bson"
)

// object is a document whose order does not matter, which both drivers can encode.
type object = map[string]any

// entry is a document of any of the collections.
type entry struct {
	ID    string `bson:"_id"`
	N     int    `bson:"n"`
	Value string `bson:"value"`
	From  string `bson:"from"`
	To    string `bson:"to"`
}

// driver is what the workers ask of a driver. Every write waits for a majority, and every update is an upsert.
type driver interface {
	insert(ctx context.Context, collection string, document object) error
	// update returns the _id that the reply says was inserted, if any.
	update(ctx context.Context, collection, id string, change object, multi bool) (upserted any, err error)
	// updateAll changes the documents that have one value, and counts them. It is no upsert.
	updateAll(ctx context.Context, collection, value string, change object) (int, error)
	modify(ctx context.Context, collection, id string, change object) (entry, error)
	// readLatest is linearizable. It returns the zero entry if there is none.
	readLatest(ctx context.Context, collection, id string) (entry, error)
	// scan reads the documents that have one value, in order and in small batches.
	scan(ctx context.Context, collection, value string, fromSecondary bool, each func(entry)) error
	// identity asks the server whose connection it is.
	identity(ctx context.Context) (identity, error)
	close()
}

// identity is the reply to connectionStatus.
type identity struct {
	AuthInfo struct {
		Users []struct{ User string } `bson:"authenticatedUsers"`
	} `bson:"authInfo"`
}

const batchSize = 7

// current is today's Go driver.
type current struct{ db *mongo.Database }

func dialCurrent(r *rig, user string, retries bool) (*current, error) {
	return dialAt(r, r.front.Address, user, retries)
}

func dialAt(r *rig, address, user string, retries bool) (*current, error) {
	return dialWith(r, user, retries, options.Client().SetHosts([]string{address}))
}

func dialWith(r *rig, user string, retries bool, where *options.ClientOptions) (*current, error) {
	client, err := mongo.Connect(where.SetTLSConfig(r.authority.ClientConfig()).
		SetAuth(options.Credential{AuthSource: database, Username: user, Password: password}).
		SetRetryWrites(retries).SetRetryReads(retries).SetWriteConcern(writeconcern.Majority()))
	if err != nil {
		return nil, err
	}
	return &current{client.Database(database)}, nil
}

func (c *current) close() { _ = c.db.Client().Disconnect(context.Background()) }

func (c *current) insert(ctx context.Context, collection string, document object) error {
	_, err := c.db.Collection(collection).InsertOne(ctx, document)
	return err
}

func (c *current) update(ctx context.Context, collection, id string, change object, multi bool) (_ any, err error) {
	var result *mongo.UpdateResult
	if multi {
		result, err = c.db.Collection(collection).UpdateMany(ctx, object{"_id": id}, change, options.UpdateMany().SetUpsert(true))
	} else {
		result, err = c.db.Collection(collection).UpdateByID(ctx, id, change, options.UpdateOne().SetUpsert(true))
	}
	if err != nil {
		return nil, err
	}
	return result.UpsertedID, nil
}

func (c *current) updateAll(ctx context.Context, collection, value string, change object) (int, error) {
	result, err := c.db.Collection(collection).UpdateMany(ctx, object{"value": value}, change)
	if err != nil {
		return 0, err
	}
	return int(result.ModifiedCount), nil
}

func (c *current) modify(ctx context.Context, collection, id string, change object) (after entry, err error) {
	how := options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)
	err = c.db.Collection(collection).FindOneAndUpdate(ctx, object{"_id": id}, change, how).Decode(&after)
	return after, err
}

func (c *current) readLatest(ctx context.Context, collection, id string) (found entry, err error) {
	latest := c.db.Collection(collection, options.Collection().SetReadConcern(readconcern.Linearizable()))
	if err = latest.FindOne(ctx, object{"_id": id}).Decode(&found); errors.Is(err, mongo.ErrNoDocuments) {
		err = nil
	}
	return found, err
}

func (c *current) scan(ctx context.Context, collection, value string, fromSecondary bool, each func(entry)) error {
	from := options.Collection()
	if fromSecondary {
		from.SetReadPreference(readpref.SecondaryPreferred())
	}
	cursor, err := c.db.Collection(collection, from).Find(ctx, object{"value": value}, options.Find().SetSort(bson.M{"_id": 1}).SetBatchSize(batchSize))
	if err != nil {
		return err
	}
	defer cursor.Close(ctx)
	for cursor.Next(ctx) {
		var e entry
		if err := cursor.Decode(&e); err != nil {
			return err
		}
		each(e)
	}
	return cursor.Err()
}

func (c *current) identity(ctx context.Context) (reply identity, err error) {
	err = c.db.RunCommand(ctx, object{"connectionStatus": 1}).Decode(&reply)
	return reply, err
}

// old is mgo, which retries nothing and sends its commands in OP_QUERY.
type old struct {
	session *mgo.Session
	// lastError makes writes as the oldest programs do: unacknowledged, with a getLastError after each.
	lastError bool
}

func dialOld(r *rig, user string, lastError bool) (*old, error) {
	session, err := mgo.DialWithInfo(&mgo.DialInfo{
		Addrs: []string{r.front.Address}, Timeout: jobTimeout, Source: database, Username: user, Password: password,
		DialServer: func(address *mgo.ServerAddr) (net.Conn, error) {
			return tls.DialWithDialer(&net.Dialer{Timeout: 10 * time.Second}, "tcp", address.String(), r.authority.ClientConfig())
		},
	})
	if err != nil {
		return nil, err
	}
	if session.SetSafe(&mgo.Safe{WMode: "majority"}); lastError {
		session.SetSafe(nil)
	}
	return &old{session, lastError}, nil
}

func (o *old) close() { o.session.Close() }

func (o *old) in(collection string) *mgo.Collection { return o.session.DB(database).C(collection) }

// refreshAfter does what mgo needs after an error, if its socket is ever to be replaced.
func (o *old) refreshAfter(err error) error {
	if err != nil {
		o.session.Refresh()
	}
	return err
}

// acknowledged returns what getLastError says was upserted, if it has to be asked.
func (o *old) acknowledged(err error) (upserted any, _ error) {
	if err != nil || !o.lastError {
		return nil, o.refreshAfter(err)
	}
	var last mgo.LastError
	err = o.session.DB(database).Run(mgobson.D{{Name: "getLastError", Value: 1}, {Name: "w", Value: "majority"}}, &last)
	if err != nil { // whatever its words, they are about getLastError itself and not about the write
		return nil, o.refreshAfter(fmt.Errorf("getLastError failed with %T", err))
	}
	if last.Err != "" {
		return nil, &last
	}
	return last.UpsertedId, nil
}

func (o *old) insert(_ context.Context, collection string, document object) error {
	_, err := o.acknowledged(o.in(collection).Insert(document))
	return err
}

func (o *old) update(_ context.Context, collection, id string, change object, _ bool) (any, error) {
	info, err := o.in(collection).UpsertId(id, change)
	if err == nil && !o.lastError {
		return info.UpsertedId, nil
	}
	return o.acknowledged(err)
}

func (o *old) updateAll(_ context.Context, collection, value string, change object) (int, error) {
	info, err := o.in(collection).UpdateAll(object{"value": value}, change)
	if err != nil {
		return 0, o.refreshAfter(err)
	}
	return info.Updated, nil
}

func (o *old) modify(_ context.Context, collection, id string, change object) (entry, error) {
	var reply struct {
		Value             entry
		WriteConcernError *mgo.LastError `bson:"writeConcernError"`
	}
	err := o.session.DB(database).Run(mgobson.D{{Name: "findAndModify", Value: collection}, {Name: "query", Value: object{"_id": id}},
		{Name: "update", Value: change}, {Name: "upsert", Value: true}, {Name: "new", Value: true},
		{Name: "writeConcern", Value: object{"w": "majority"}}}, &reply)
	if err == nil && reply.WriteConcernError != nil {
		err = errors.New("the write concern was not met")
	}
	return reply.Value, o.refreshAfter(err)
}

func (o *old) readLatest(_ context.Context, collection, id string) (found entry, err error) {
	var reply struct {
		Cursor struct {
			FirstBatch []entry `bson:"firstBatch"`
		}
	}
	err = o.session.DB(database).Run(mgobson.D{{Name: "find", Value: collection}, {Name: "filter", Value: object{"_id": id}},
		{Name: "readConcern", Value: object{"level": "linearizable"}}}, &reply)
	if batch := reply.Cursor.FirstBatch; len(batch) > 0 {
		found = batch[0]
	}
	return found, o.refreshAfter(err)
}

func (o *old) identity(context.Context) (reply identity, err error) {
	err = o.session.DB(database).Run("connectionStatus", &reply)
	return reply, o.refreshAfter(err)
}

func (o *old) scan(_ context.Context, collection, value string, fromSecondary bool, each func(entry)) error {
	session := o.session.Copy()
	defer session.Close()
	if fromSecondary {
		session.SetMode(mgo.SecondaryPreferred, true)
	}
	iterator := o.in(collection).With(session).Find(object{"value": value}).Sort("_id").Batch(batchSize).Iter()
	for e := (entry{}); iterator.Next(&e); {
		each(e)
	}
	return iterator.Close()
}

func isDuplicate(err error) bool { return mongo.IsDuplicateKeyError(err) || mgo.IsDup(err) }
