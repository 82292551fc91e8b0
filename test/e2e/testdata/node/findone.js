// Reads documents by _id at once. Arguments: URI, database and the driver's module.
'use strict';

const assert = require('node:assert/strict');

const [uri, database, name] = process.argv.slice(2);
const driver = require(name);

async function connect() {
  if (name === 'mongoose') {
    await driver.connect(`${uri}/${database}`);
    const model = driver.model('Item', new driver.Schema({ _id: Number }), 'c');
    return [(id) => model.findById(id), () => driver.disconnect()];
  }
  const client = await driver.MongoClient.connect(uri);
  return [(_id) => client.db(database).collection('c').findOne({ _id }), () => client.close()];
}

connect().then(async ([findOne, close]) => {
  const ids = Array.from({ length: 240 }, (_, i) => i % 24);
  const found = await Promise.all(ids.map(findOne));
  assert.deepEqual(found.map((document) => document._id), ids);
  await close();
});
