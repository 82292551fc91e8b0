// Uses the Node.js driver as applications do.
// Arguments: URI, database and, for a replica set, its primary and its secondary tagged dc:west.
'use strict';

const assert = require('node:assert/strict');
const { Readable } = require('node:stream');
const { buffer } = require('node:stream/consumers');
const { pipeline } = require('node:stream/promises');
const { test } = require('node:test');
const { GridFSBucket, MongoClient, ReadPreference } = require('mongodb');

const [uri, database, primary, west] = process.argv.slice(2);
const [copies, reader] = west ? [3, 'secondary'] : [1, 'primary'];

const numbered = (n) => Array.from({ length: n }, (_, _id) => ({ _id }));

function scenario(name, options, body) {
  test(name, async (t) => {
    const client = new MongoClient(uri, options);
    t.after(() => client.close());
    const db = client.db(database);
    await body({ client, db, coll: db.collection(name) }, t);
  });
}

scenario('crud', {}, async ({ coll }) => {
  await coll.insertMany(numbered(5));
  await assert.rejects(coll.insertOne({ _id: 0 }), { code: 11000 });
  assert.equal((await coll.updateMany({}, { $set: { v: 1 } })).modifiedCount, 5);
  const after = await coll.findOneAndUpdate({ _id: 0 }, { $inc: { v: 1 } }, { returnDocument: 'after' });
  assert.deepEqual(after, { _id: 0, v: 2 });
  assert.equal((await coll.deleteMany({ v: 1 })).deletedCount, 4);
  await coll.createIndex({ v: 1 });
  assert.ok(await coll.indexExists('v_1'));
});

scenario('bulk write', {}, async ({ coll }) => {
  const result = await coll.bulkWrite([
    { insertOne: { document: { _id: 0 } } },
    { updateOne: { filter: { _id: 1 }, update: { $set: { v: 1 } }, upsert: true } },
    { deleteOne: { filter: { _id: 0 } } },
  ]);
  assert.deepEqual([result.insertedCount, result.upsertedCount, result.deletedCount], [1, 1, 1]);
});

scenario('cursor', { w: copies, readPreference: reader }, async ({ coll }) => {
  await coll.insertMany(numbered(100));
  assert.deepEqual(await coll.find().sort({ _id: 1 }).batchSize(7).toArray(), numbered(100));
});

scenario('tailable cursor', {}, async ({ db, coll }) => {
  await db.createCollection(coll.collectionName, { capped: true, size: 65536 });
  await coll.insertOne({ _id: 0 });
  const cursor = coll.find({}, { tailable: true, awaitData: true });
  assert.deepEqual(await cursor.next(), { _id: 0 });
  await coll.insertOne({ _id: 1 });
  assert.deepEqual(await cursor.next(), { _id: 1 });
  await cursor.close();
});

// A mongos chooses the member itself.
if (west) scenario('read preference', {}, async ({ client }) => {
  const versions = client.db('admin').collection('system.version');
  for (const [readPreference, address] of [
    [ReadPreference.primary, primary],
    [new ReadPreference('secondary', [{ dc: 'west' }]), west],
  ]) {
    const [{ host }] = await versions.aggregate([{ $collStats: {} }], { readPreference }).toArray();
    assert.equal(host.split(':')[1], address.split(':')[1]);
  }
});

scenario('change stream', {}, async ({ coll }) => {
  const stream = coll.watch([], { maxAwaitTimeMS: 50 });
  assert.equal(await stream.tryNext(), null); // the stream opens on its first read
  await coll.insertMany(numbered(2));
  assert.deepEqual([(await stream.next()).documentKey, (await stream.next()).documentKey], numbered(2));
  await stream.close();
});

scenario('transactions', {}, async ({ client, coll }) => {
  await coll.createIndex({ v: 1 }); // on 4.2, a transaction cannot create the collection
  await client.withSession(async (session) => {
    await session.withTransaction(() => coll.insertMany(numbered(2), { session }));
    session.startTransaction();
    assert.equal((await coll.deleteMany({}, { session })).deletedCount, 2);
    await session.abortTransaction();
  });
  assert.deepEqual(await coll.find().sort({ _id: 1 }).toArray(), numbered(2));
});

scenario('causal consistency', { w: 1, readPreference: reader }, async ({ client, coll }) => {
  await client.withSession({ causalConsistency: true }, async (session) => {
    for (const document of numbered(20)) {
      await coll.insertOne(document, { session });
      assert.deepEqual(await coll.findOne(document, { session }), document);
    }
  });
});

scenario('unacknowledged writes', { maxPoolSize: 1 }, async ({ coll }) => {
  for (const document of numbered(20)) {
    assert.equal((await coll.insertOne(document, { writeConcern: { w: 0 } })).acknowledged, false);
  }
  assert.equal(await coll.countDocuments(), 20);
});

scenario('gridfs', {}, async ({ db }) => {
  const bucket = new GridFSBucket(db);
  const data = Buffer.from('a line of a file\n'.repeat(100_000));
  await pipeline(Readable.from([data]), bucket.openUploadStream('file'));
  assert.ok(data.equals(await buffer(bucket.openDownloadStreamByName('file'))));
});

scenario('stable api', { serverApi: { version: '1', strict: true } }, async ({ db, coll }, t) => {
  const plain = new MongoClient(uri);
  t.after(() => plain.close());
  if ((await plain.db().admin().buildInfo()).versionArray[0] < 5) {
    t.skip('the stable API came with 5.0');
    return;
  }
  assert.equal(await coll.findOne(), null);
  await assert.rejects(db.command({ dbStats: 1 }), { codeName: 'APIStrictError' });
});
