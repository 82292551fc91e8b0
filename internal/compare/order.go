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

// makeOrder are the stages that sort.
var makeOrder = strings.Fields("$sort $sortByCount $geoNear $search $vectorSearch")

// keepOrder are the stages that pass documents on in the order in which they came.
var keepOrder = strings.Fields("$match $limit $skip $project $addFields $set $unset $lookup $graphLookup $redact $unwind $replaceRoot $replaceWith")

// keepIDs are those after which no two documents have the same _id, if none had before and the stage does not name it.
var keepIDs = strings.Fields("$match $sort $limit $skip $project $addFields $set $lookup $graphLookup $redact")

var (
	// takeByArrival are the accumulators whose value depends on the order of their input.
	takeByArrival = strings.Fields("$first $last $firstN $lastN $mergeObjects $accumulator")
	// takeByPlace are the expressions whose value depends on the order of an array.
	takeByPlace = strings.Fields("$slice $arrayElemAt $first $last $firstN $lastN $reduce $indexOfArray $zip")
	// keepTies are the operators that choose by an order of their own, or inside a stage, where no key is added.
	keepTies = strings.Fields("$limit $skip $top $topN $bottom $bottomN $documentNumber $shift")
)

func stageOf(stage []byte) bsonwalk.Walker {
	w := bsonwalk.Fields(stage)
	w.Next()
	return w
}

func hasFields(document []byte) bool { return len(document) > bsoncore.EmptyDocumentLength }

func (q *query) sorts() (sorted bool) {
	if q.name == "find" {
		return hasFields(q.get("sort").Document()) || q.byDistance()
	}
	for stages := bsonwalk.Fields(q.get("pipeline").Array()); stages.Next(); {
		stage := stageOf(stages.Document())
		sorted = slices.ContainsFunc(makeOrder, stage.Is) || sorted && slices.ContainsFunc(keepOrder, stage.Is)
	}
	return sorted
}

func (q *query) byDistance() bool {
	return !hasFields(q.get("sort").Document()) && mentions(q.get("filter").Document(), "$near", "$nearSphere", "$geoNear")
}

// byID returns an order with _id as its last key.
func byID(order []byte) []byte {
	id := bsoncore.AppendInt32Element(nil, "_id", 1)
	switch {
	case !hasFields(order):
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
// It only ever adds a last key to an order, so that the documents are among those which the client could have got.
func (q *query) withoutTies() *query {
	next, order, picks := *q, q.get("sort").Document(), q.get("limit").True() || q.get("skip").True()
	switch {
	case q.name == "aggregate":
		return q.pipelineWithoutTies()
	case q.name == "distinct":
		next.arbitrary = q.get("collation").Present() // any of the strings that it takes for equal may stand for them
	case q.name != "find":
	case q.byDistance() || bsonwalk.Lookup(order, "$natural").Present(): // these orders take no further key
		next.tied, next.arbitrary = true, picks
	case q.sorted || picks:
		return q.with("sort", bsoncore.AppendDocumentElement(nil, "sort", byID(order)))
	}
	return &next
}

func (q *query) pipelineWithoutTies() *query {
	var stages [][]byte
	distinctIDs, sorted, total, arbitrary := true, false, false, false
	sortBy := func(order []byte) {
		stages = append(stages, bsoncore.NewDocumentBuilder().AppendDocument("$sort", byID(order)).Build())
		sorted, total = true, distinctIDs
	}
	pipeline := q.get("pipeline").Array()
	readsPlaces := mentions(pipeline, takeByPlace...)
	for each := bsonwalk.Fields(pipeline); each.Next(); {
		stage := stageOf(each.Document())
		groups := stage.Is("$group") || stage.Is("$bucket") || stage.Is("$bucketAuto")
		picks := stage.Is("$limit") || stage.Is("$skip") ||
			groups && (mentions(stage.Document(), takeByArrival...) || readsPlaces && mentions(stage.Document(), "$push"))
		if picks && !sorted {
			sortBy(nil)
		}
		arbitrary = arbitrary || picks && !total || mentions(stage.Document(), keepTies...)
		if stage.Is("$sort") {
			sortBy(stage.Document())
			continue
		}
		stages = append(stages, each.Document())
		sorted = sorted && slices.ContainsFunc(keepOrder, stage.Is)
		distinctIDs = groups || stage.Is("$sortByCount") ||
			distinctIDs && slices.ContainsFunc(keepIDs, stage.Is) && (stage.Is("$match") || !bsonwalk.Lookup(stage.Document(), "_id").Present())
		if stage.Is("$sortByCount") {
			sortBy(bsoncore.NewDocumentBuilder().AppendInt32("count", -1).Build())
		} else if slices.ContainsFunc(makeOrder, stage.Is) {
			sorted, total = true, false
		}
	}
	next := q.with("pipeline", appendArray(nil, "pipeline", stages...))
	next.tied, next.arbitrary = !total, arbitrary || picksFromSet(pipeline)
	return next
}

// picksFromSet reports whether a stage reads by place after one that has made a set, whose order nothing fixes.
func picksFromSet(pipeline []byte) bool {
	set := false
	for each := bsonwalk.Fields(pipeline); each.Next(); {
		if set && mentions(each.Document(), takeByPlace...) {
			return true
		}
		set = set || mentions(each.Document(), "$addToSet", "$setUnion", "$setIntersection", "$setDifference")
	}
	return false
}
