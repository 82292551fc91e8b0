package legacy

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// The collections in which servers once listed a database's collections and indexes.
const (
	namespaceCatalog = "system.namespaces"
	indexCatalog     = "system.indexes"
)

// findInCatalog serves a find command on one of the catalogs.
func (s *Session) findInCatalog(c call, then continuation) Step {
	finish := func(rows [][]byte) Step { return s.selectRows(c, rows, then) }
	if c.collection() == namespaceCatalog {
		return s.readAll(c.another(number("listCollections", 1)), then, func(infos [][]byte) Step {
			for i, info := range infos {
				infos[i] = document(text("name", c.db+"."+stringAt(info, "name")), only(info, "options"))
			}
			return finish(infos)
		})
	}
	if db, collection := splitNamespace(stringAt(c.get("filter").Document(), "ns")); db == c.db && collection != "" {
		return s.listIndexes(c, []string{collection}, nil, then, finish)
	}
	list := c.another(number("listCollections", 1), boolean("nameOnly", true), object("filter", text("type", "collection")))
	return s.readAll(list, then, func(infos [][]byte) Step {
		var names []string
		for _, info := range infos {
			names = append(names, stringAt(info, "name"))
		}
		return s.listIndexes(c, names, nil, then, finish)
	})
}

// listIndexes adds the indexes of each collection to rows.
func (s *Session) listIndexes(c call, collections []string, rows [][]byte, fail continuation, then func(rows [][]byte) Step) Step {
	if len(collections) == 0 {
		return then(rows)
	}
	next := func(indexes [][]byte) Step {
		for _, index := range indexes {
			rows = append(rows, document(except(index, "ns"), text("ns", c.db+"."+collections[0])))
		}
		return s.listIndexes(c, collections[1:], rows, fail, then)
	}
	return s.readAll(c.another(text("listIndexes", collections[0])), func(reply []byte) Step {
		if failedWith(reply, command.NamespaceNotFound) {
			return next(nil)
		}
		return fail(reply)
	}, next)
}

// selectRows applies a find's arguments to rows. What drivers ask, equal
// strings, is done here; for the rest the rows go to a server, 5.1 or later.
func (s *Session) selectRows(c call, rows [][]byte, then continuation) Step {
	finish := func(rows [][]byte) Step {
		rows = rows[min(max(integer(c.body, "skip"), 0), int64(len(rows))):]
		if limit := integer(c.body, "limit"); limit > 0 && limit < int64(len(rows)) {
			rows = rows[:limit]
		}
		return then(command.Success(object("cursor", array("firstBatch", rows...), long("id", 0), text("ns", c.db+"."+c.collection()))))
	}
	var rest []byte
	for w := bsonwalk.Fields(c.get("filter").Document()); w.Next(); {
		if key, want := string(w.Key), string(w.Text()); w.Type == bsoncore.TypeString && (key == "ns" || key == "name") {
			rows = slices.DeleteFunc(rows, func(row []byte) bool { return stringAt(row, key) != want })
		} else {
			rest = append(rest, w.Element()...)
		}
	}
	stages := slices.Concat(stage("$match", document(rest)), stage("$sort", c.get("sort").Document()), stage("$project", c.get("projection").Document()))
	if len(stages) == 0 || len(rows) == 0 {
		return finish(rows)
	}
	source := document(object("$documents", array("$literal", rows...)))
	return s.readAll(c.another(number("aggregate", 1), array("pipeline", append([][]byte{source}, stages...)...), object("cursor")), then, finish)
}

// stage returns one stage of a pipeline, or none for an argument that is empty.
func stage(name string, argument []byte) [][]byte {
	if argument == nil || len(fieldsOf(argument)) == 0 {
		return nil
	}
	return [][]byte{document(embedded(name, argument))}
}

// indexedNamespace returns the collection that an insert into the index catalog is about.
func indexedNamespace(c call) string {
	for spec := range c.sequence.Documents.All() {
		return stringAt(spec, "ns")
	}
	return ""
}

// insertIndexes serves an insert into the index catalog, which once built the index.
func (s *Session) insertIndexes(c call, then continuation) Step {
	s.Host.Note(indexCatalog)
	var specs [][]byte
	namespace := indexedNamespace(c)
	for spec := range c.sequence.Documents.All() {
		if stringAt(spec, "ns") != namespace {
			return then(failure(command.InvalidNamespace, "one insert into %s can make indexes on only one collection", indexCatalog))
		}
		specs = append(specs, document(except(spec, "_id", "ns", "dropDups")))
	}
	db, collection := splitNamespace(namespace)
	if db != c.db {
		return then(failure(command.InvalidNamespace, "an index's 'ns' must name a collection of the database %s", c.db))
	}
	return s.send(c.another(text("createIndexes", collection), array("indexes", specs...), only(c.body, "writeConcern")), func(reply []byte) Step {
		if succeeded(reply) {
			reply = command.Success(number("n", int64(len(specs))), only(reply, "writeConcernError"))
		}
		return then(reply)
	})
}
