"""Reads documents by _id from many threads, with any version of PyMongo. Arguments: URI and database."""
import sys
from multiprocessing.pool import ThreadPool

import pymongo

collection = pymongo.MongoClient(sys.argv[1])[sys.argv[2]].c
ids = list(range(24)) * 10
found = ThreadPool(24).map(lambda key: collection.find_one({"_id": key})["_id"], ids, 1)
assert found == ids, found
