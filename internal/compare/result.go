package compare

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"math"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/awake"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// A result is compared only if it is within these.
const maxDocuments, maxBytes = 10_000, 64 << 20

// result is one run of a query, reduced to a hash of each document.
type result struct {
	hashes  []uint64
	count   int64 // of its documents, or of those that it has counted
	partial bool  // it has passed a bound
	bytes   int
	took    time.Duration

	// kept are a few of the documents that unlike lacks, if that is not nil.
	unlike    map[uint64]bool
	kept      [][]byte
	keptBytes int
}

const maxKept, maxKeptBytes = 100, 1 << 20

// refusal is a server's error, without its text, which can quote stored values.
type refusal struct {
	code    command.Code
	passing bool // a failover or an overload has caused it
}

func (r refusal) Error() string { return fmt.Sprint("the server answered with code ", r.code) }

// ask returns a refusal for a reply that is one.
func ask(ctx context.Context, run Runner, body []byte) (*command.Reply, time.Duration, error) {
	answer, took, err := run(ctx, body)
	if err != nil {
		return nil, took, err
	}
	reply := command.ReplyOf(answer)
	if !reply.OK {
		return nil, took, refusal{reply.Code, reply.IsResumable() || reply.HasLabel(command.SystemOverloadedError)}
	}
	return reply, took, nil
}

// fetch runs a query to its end, or to a bound, and leaves no cursor. unlike may be nil.
// The end of ctx stops it only between two batches, since a reply that is given up may name a cursor.
func (q *query) fetch(ctx context.Context, run Runner, unlike *result) (*result, error) {
	r := new(result)
	if unlike != nil {
		r.unlike = map[uint64]bool{}
		for _, hash := range unlike.hashes {
			r.unlike[hash] = true
		}
	}
	limited, cancel := withTimeLimit(context.WithoutCancel(ctx))
	defer cancel()
	var kill []byte
	defer func() {
		r.unlike = nil
		if kill != nil {
			ctx, cancel := withTimeLimit(context.WithoutCancel(ctx))
			defer cancel()
			_, _, _ = run(ctx, kill) // if that fails, the server ends it in ten minutes
		}
	}()
	for body := q.read(); ctx.Err() == nil; {
		reply, took, err := ask(limited, run, body)
		r.took += took
		if err != nil {
			return r, err
		}
		r.take(q, reply)
		db, collection := reply.CursorNamespace()
		kill = nil
		if reply.CursorID != 0 {
			kill = command.KillCursor(db, collection, reply.CursorID)
		}
		if reply.CursorID == 0 || r.partial {
			return r, nil
		}
		body = q.command(bsoncore.AppendInt64Element(nil, "getMore", reply.CursorID), bsoncore.AppendStringElement(nil, "collection", string(collection)),
			bsoncore.AppendInt32Element(nil, "batchSize", batchSize), q.apiFields())
	}
	return r, ctx.Err()
}

// withTimeLimit lets the server's own limit pass first.
func withTimeLimit(ctx context.Context) (context.Context, context.CancelFunc) {
	return awake.WithTimeout(ctx, timeLimit+time.Second)
}

// resultOf returns what a client's own reply shows, or nil if that is not the whole result.
func (q *query) resultOf(s *Sample) *result {
	reply, r := command.ReplyOf(s.Reply), &result{took: s.Took}
	if !reply.OK || reply.CursorID != 0 {
		return nil
	}
	r.take(q, reply)
	if !q.whole(int(r.count)) {
		return nil
	}
	return r
}

func (r *result) take(q *query, reply *command.Reply) {
	switch q.name {
	case "count":
		r.count, _ = bsonwalk.Lookup(reply.Body, "n").Int()
	case "distinct":
		for w := bsonwalk.Fields(bsonwalk.Lookup(reply.Body, "values").Array()); w.Next() && !r.partial; {
			r.add(q, bsoncore.BuildDocument(nil, bsoncore.AppendHeader(nil, w.Type, "values"), w.Data))
		}
	default:
		for w := bsonwalk.Fields(reply.Batch()); w.Next() && !r.partial; {
			r.add(q, w.Data)
		}
	}
}

func (r *result) add(q *query, document []byte) {
	r.count, r.bytes = r.count+1, r.bytes+len(document)
	r.partial = r.count > maxDocuments || r.bytes > maxBytes
	hash := q.hash(bsonwalk.Value{Type: bsoncore.TypeEmbeddedDocument, Data: document})
	r.hashes = append(r.hashes, hash)
	if r.unlike != nil && !r.unlike[hash] && len(r.kept) < maxKept && r.keptBytes < maxKeptBytes {
		r.kept, r.keptBytes = append(r.kept, slices.Clone(document)), r.keptBytes+len(document)
	}
}

var seed = maphash.MakeSeed()

// hash ignores the order of a document's fields, which versions vary in what they compute.
func (u rules) hash(v bsonwalk.Value) (sum uint64) {
	switch {
	case v.Type == bsoncore.TypeEmbeddedDocument || v.Type == bsoncore.TypeArray:
		for w := bsonwalk.Fields(v.Data); w.Next(); {
			var name uint64
			if v.Type == bsoncore.TypeEmbeddedDocument || !u.looseArrays {
				name = maphash.Bytes(seed, w.Key)
			}
			sum += maphash.Comparable(seed, [2]uint64{name, u.hash(w.Value)})
		}
	case u.anyNumber && isWhole(v):
		n, _ := v.Int()
		return maphash.Comparable(seed, n)
	case v.Type == bsoncore.TypeDouble && u.sums:
		const noise = 22 // bits, which leaves nine digits
		sum = (binary.LittleEndian.Uint64(v.Data) + 1<<(noise-1)) >> noise
	default:
		sum = maphash.Bytes(seed, v.Data)
	}
	return maphash.Comparable(seed, [2]uint64{uint64(v.Type), sum})
}

func isWhole(v bsonwalk.Value) bool {
	if v.Type == bsoncore.TypeDouble {
		f := math.Float64frombits(binary.LittleEndian.Uint64(v.Data))
		return f == math.Trunc(f) && math.Abs(f) < math.MaxInt64
	}
	return v.Type == bsoncore.TypeInt32 || v.Type == bsoncore.TypeInt64
}

func sameSet(a, b *result) bool {
	return a.count == b.count && slices.Equal(slices.Sorted(slices.Values(a.hashes)), slices.Sorted(slices.Values(b.hashes)))
}

// same is never true of a result of which only a part was seen.
func (u rules) same(a, b *result) bool {
	return !a.partial && !b.partial && sameSet(a, b) && (!u.sorted || slices.Equal(a.hashes, b.hashes))
}

// steady reports whether two runs on one cluster show no change.
func (u rules) steady(before, after *result) bool {
	return before.partial && after.partial || u.same(before, after)
}
