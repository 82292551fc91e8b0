"""Uses PyMongo as applications do. Arguments: URI, database and, for a replica set, its primary and its secondary tagged dc:west."""

import sys
import unittest

import gridfs
from pymongo import CursorType, DeleteOne, InsertOne, MongoClient, ReturnDocument, UpdateOne, WriteConcern
from pymongo.errors import DuplicateKeyError, InvalidOperation, OperationFailure
from pymongo.read_preferences import Primary, Secondary
from pymongo.server_api import ServerApi

URI, DATABASE, *MEMBERS = sys.argv[1:]
COPIES, READER = (3, Secondary()) if MEMBERS else (1, Primary())


def numbered(n):
    return [{"_id": i} for i in range(n)]


class Application(unittest.TestCase):
    def setUp(self):
        self.client = self.enterContext(MongoClient(URI))
        self.db = self.client[DATABASE]
        self.coll = self.db[self._testMethodName]

    def test_crud(self):
        self.coll.insert_many(numbered(5))
        self.assertRaises(DuplicateKeyError, self.coll.insert_one, {"_id": 0})
        self.assertEqual(self.coll.update_many({}, {"$set": {"v": 1}}).modified_count, 5)
        after = self.coll.find_one_and_update({"_id": 0}, {"$inc": {"v": 1}}, return_document=ReturnDocument.AFTER)
        self.assertEqual(after, {"_id": 0, "v": 2})
        self.assertEqual(self.coll.delete_many({"v": 1}).deleted_count, 4)
        self.coll.create_index("v")
        self.assertIn("v_1", self.coll.index_information())

    def test_bulk_write(self):
        result = self.coll.bulk_write(
            [InsertOne({"_id": 0}), UpdateOne({"_id": 1}, {"$set": {"v": 1}}, upsert=True), DeleteOne({"_id": 0})]
        )
        self.assertEqual((result.inserted_count, result.upserted_count, result.deleted_count), (1, 1, 1))

    def test_cursor(self):
        self.coll.with_options(write_concern=WriteConcern(w=COPIES)).insert_many(numbered(100))
        reader = self.coll.with_options(read_preference=READER)
        self.assertEqual(list(reader.find(sort=[("_id", 1)], batch_size=7)), numbered(100))

    def test_exhaust_cursor(self):
        self.coll.insert_many(numbered(100))
        cursor = self.coll.find(sort=[("_id", 1)], batch_size=7, cursor_type=CursorType.EXHAUST)
        if self.client.server_info()["versionArray"] >= [7, 1]:
            self.assertEqual(list(cursor), numbered(100))
        else:  # the driver asks no older mongos for a stream
            self.assertRaisesRegex(InvalidOperation, "mongos", list, cursor)

    def test_tailable_cursor(self):
        self.db.create_collection(self.coll.name, capped=True, size=65536).insert_one({"_id": 0})
        with self.coll.find(cursor_type=CursorType.TAILABLE_AWAIT) as cursor:
            self.assertEqual(next(cursor), {"_id": 0})
            self.coll.insert_one({"_id": 1})
            self.assertEqual(next(cursor), {"_id": 1})

    @unittest.skipUnless(MEMBERS, "a mongos chooses the member")
    def test_read_preference(self):
        for preference, address in zip([Primary(), Secondary([{"dc": "west"}])], MEMBERS, strict=True):
            versions = self.client.admin.get_collection("system.version", read_preference=preference)
            host = next(versions.aggregate([{"$collStats": {}}]))["host"]
            self.assertEqual(host.split(":")[1], address.split(":")[1])

    def test_change_stream(self):
        with self.coll.watch() as stream:
            self.coll.insert_many(numbered(2))
            self.assertEqual([next(stream)["documentKey"] for _ in range(2)], numbered(2))

    def test_transactions(self):
        self.coll.create_index("v")  # on 4.2, a transaction cannot create the collection
        with self.client.start_session() as session:
            session.with_transaction(lambda s: self.coll.insert_many(numbered(2), session=s))
            session.start_transaction()
            self.assertEqual(self.coll.delete_many({}, session=session).deleted_count, 2)
            session.abort_transaction()
        self.assertEqual(list(self.coll.find(sort=[("_id", 1)])), numbered(2))

    def test_causal_consistency(self):
        coll = self.coll.with_options(write_concern=WriteConcern(w=1), read_preference=READER)
        with self.client.start_session(causal_consistency=True) as session:
            for document in numbered(20):
                coll.insert_one(document, session=session)
                self.assertEqual(coll.find_one(document, session=session), document)

    def test_unacknowledged_writes(self):
        coll = self.enterContext(MongoClient(URI, maxPoolSize=1))[DATABASE][self.coll.name]
        for document in numbered(20):
            self.assertFalse(coll.with_options(write_concern=WriteConcern(w=0)).insert_one(document).acknowledged)
        self.assertEqual(coll.count_documents({}), 20)

    def test_gridfs(self):
        bucket, data = gridfs.GridFSBucket(self.db), b"a line of a file\n" * 100_000
        self.assertTrue(bucket.open_download_stream(bucket.upload_from_stream("file", data)).read() == data)

    def test_stable_api(self):
        if self.client.server_info()["versionArray"][0] < 5:
            self.skipTest("the stable API came with 5.0")
        db = self.enterContext(MongoClient(URI, server_api=ServerApi("1", strict=True)))[DATABASE]
        self.assertIsNone(db.missing.find_one())
        with self.assertRaises(OperationFailure) as refusal:
            db.command("dbStats")
        self.assertEqual(refusal.exception.details["codeName"], "APIStrictError")


unittest.main(argv=sys.argv[:1])
