"""Writes, commits and watches with PyMongo until the collection "stop" has a document. Arguments: URI, database."""

import sys

import pymongo

client = pymongo.MongoClient(sys.argv[1], w="majority")
db = client[sys.argv[2]]
db.counters.insert_many([{"_id": "plain", "n": 0}, {"_id": "committed", "n": 0}])
rounds = 0
with db.counters.watch([{"$match": {"documentKey._id": "plain"}}], batch_size=1) as changes:
    while db.stop.find_one() is None:
        rounds += 1
        db.counters.update_one({"_id": "plain"}, {"$inc": {"n": 1}})
        with client.start_session() as session:
            session.with_transaction(lambda s: db.counters.update_one({"_id": "committed"}, {"$inc": {"n": 1}}, session=s))
        seen = next(changes)["updateDescription"]["updatedFields"]["n"]
        counts = [counter["n"] for counter in db.counters.find()]
        assert [seen, *counts] == [rounds] * 3, (seen, counts, rounds)
