package compare

import (
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// This file deals with order. A server may return equal keys in any order, and pick any documents for a limit. So a
// query whose results differ is looked at again with its ties broken by _id, and only then does a difference count.

// keepOrder are the stages that pass documents on in the order in which they came.
var keepOrder = strings.Fields("$match $limit $skip $project $addFields $set $unset $lookup $graphLookup $redact $unwind $replaceRoot $replaceWith")

// keepIDs are those after which no two documents have the same _id, if none had before and the stage does not name it.
var keepIDs = strings.Fields("$match $sort $limit $skip $project $addFields $set $lookup $graphLookup $redact")

func stageOf(stage []byte) bsonwalk.Walker {
	w := bsonwalk.Fields(stage)
	w.Next()
	return w
}

func hasFields(document []byte) bool { return len(document) > bsoncore.EmptyDocumentLength }

func (q *query) sorts() (sorted bool) {
	if q.name == "find" {
		return hasFields(q.get("sort").Document())
	}
	for stages := bsonwalk.Fields(q.get("pipeline").Array()); stages.Next(); {
		stage := stageOf(stages.Document())
		sorted = stage.Is("$sort") || sorted && slices.ContainsFunc(keepOrder, stage.Is)
	}
	return sorted
}

// byID returns an order with _id as its last key.
func byID(order []byte) []byte {
	id := bsoncore.AppendInt32Element(nil, "_id", 1)
	switch {
	case !hasFields(order) || bsonwalk.Lookup(order, "$natural").Present(): // which a copy of the data need not keep
		return bsoncore.BuildDocument(nil, id)
	case bsonwalk.Lookup(order, "_id").Present():
		return order
	}
	return command.With(order, id)
}

func (q *query) with(key string, element []byte) *query {
	next := *q
	next.fields = nil
	for w := bsonwalk.Prefix(q.fields); w.Next(); {
		if !w.Is(key) {
			next.fields = append(next.fields, w.Element()...)
		}
	}
	next.fields = append(next.fields, element...)
	return &next
}

// withoutTies returns the query in a form that has one right result, as far as that can be done.
func (q *query) withoutTies() *query {
	switch {
	case q.name == "aggregate":
		return q.pipelineWithoutTies()
	case q.name == "find" && (q.sorted || q.get("limit").True() || q.get("skip").True()):
		return q.with("sort", bsoncore.AppendDocumentElement(nil, "sort", byID(q.get("sort").Document())))
	}
	return q
}

func (q *query) pipelineWithoutTies() *query {
	var stages [][]byte
	sortBy := func(order []byte) {
		stages = append(stages, bsoncore.NewDocumentBuilder().AppendDocument("$sort", byID(order)).Build())
	}
	distinctIDs, sorted, total, arbitrary := true, false, false, false
	for each := bsonwalk.Fields(q.get("pipeline").Array()); each.Next(); {
		stage := stageOf(each.Document())
		picks := stage.Is("$limit") || stage.Is("$skip") || stage.Is("$group") && mentions(stage.Document(), "$first", "$last", "$firstN", "$lastN", "$mergeObjects")
		if picks && !sorted {
			sortBy(nil)
			sorted, total = true, distinctIDs
		}
		arbitrary = arbitrary || picks && !total || mentions(stage.Document(), "$limit", "$skip")
		if stage.Is("$sort") {
			sortBy(stage.Document())
			sorted, total = true, distinctIDs
			continue
		}
		stages = append(stages, each.Document())
		sorted = sorted && slices.ContainsFunc(keepOrder, stage.Is)
		distinctIDs = stage.Is("$group") || stage.Is("$sortByCount") ||
			distinctIDs && slices.ContainsFunc(keepIDs, stage.Is) && (stage.Is("$match") || !bsonwalk.Lookup(stage.Document(), "_id").Present())
	}
	next := q.with("pipeline", appendArray(nil, "pipeline", stages...))
	next.sorted, next.arbitrary = q.sorted && total, arbitrary
	return next
}
