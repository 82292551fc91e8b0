package opmsg

import "go.mongodb.org/mongo-driver/v2/bson"

// Insert is an OP_INSERT. Like Update and Delete, it gets no reply.
type Insert struct {
	Namespace       []byte
	Documents       Documents // at least one
	ContinueOnError bool
}

// ParseInsert parses an OP_INSERT.
func ParseInsert(message []byte) (Insert, error) {
	f := fieldsOf(message, OpInsert)
	i := Insert{
		ContinueOnError: f.int32("the flag word")&1 != 0,
		Namespace:       f.cstring("the namespace"),
		Documents:       f.documents("a document to insert"),
	}
	if len(i.Documents) == 0 {
		f.fail("there is no document to insert")
	}
	return i, f.end()
}

// Update is an OP_UPDATE.
type Update struct {
	Namespace        []byte
	Selector, Update bson.Raw
	Upsert, Multi    bool
}

// ParseUpdate parses an OP_UPDATE.
func ParseUpdate(message []byte) (Update, error) {
	f := fieldsOf(message, OpUpdate)
	f.int32("the reserved word")
	namespace, flags := f.cstring("the namespace"), f.int32("the flag word")
	u := Update{
		Namespace: namespace, Upsert: flags&1 != 0, Multi: flags&2 != 0,
		Selector: f.document("the selector"),
		Update:   f.document("the update"),
	}
	return u, f.end()
}

// Delete is an OP_DELETE.
type Delete struct {
	Namespace []byte
	Selector  bson.Raw
	Single    bool // remove one document at most
}

// ParseDelete parses an OP_DELETE.
func ParseDelete(message []byte) (Delete, error) {
	f := fieldsOf(message, OpDelete)
	f.int32("the reserved word")
	d := Delete{
		Namespace: f.cstring("the namespace"),
		Single:    f.int32("the flag word")&1 != 0,
		Selector:  f.document("the selector"),
	}
	return d, f.end()
}
