package bsonwalk

import (
	"bytes"
	"math"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

func marshal(t testing.TB, values ...any) []byte {
	t.Helper()
	d := bson.D{}
	for i, v := range values {
		d = append(d, bson.E{Key: string(rune('a' + i)), Value: v})
	}
	raw, err := bson.Marshal(d)
	if err != nil {
		t.Fatal(err)
	}
	return raw
}

func everyType(t testing.TB) []byte {
	return marshal(t, 1.5, "s", bson.D{{Key: "x", Value: 1}}, bson.A{1, 2}, bson.Binary{Data: []byte{1}}, bson.Undefined{},
		bson.ObjectID{1}, true, bson.DateTime(1), nil, bson.Regex{Pattern: "p", Options: "i"}, bson.DBPointer{DB: "d"},
		bson.JavaScript("j"), bson.Symbol("y"), bson.CodeWithScope{Code: "c", Scope: bson.D{}}, int32(1), bson.Timestamp{T: 1},
		int64(1), bson.NewDecimal128(1, 1), bson.MinKey{}, bson.MaxKey{})
}

func TestEveryTypeIsSizedAsTheDriverDoes(t *testing.T) {
	doc := everyType(t)
	want, _ := bsoncore.Document(doc).Elements()
	w := Fields(doc)
	for _, e := range want {
		if !w.Next() || !bytes.Equal(w.Element(), e) || !w.Is(e.Key()) || !bytes.Equal(w.Data, e.Value().Data) {
			t.Fatalf("at %s: got %x, error %v", e.Key(), w.Element(), w.Err())
		}
	}
	if w.Next() || w.Err() != nil {
		t.Errorf("the walk did not end cleanly: %v", w.Err())
	}
}

func TestANameOfAnyLengthAndBytesEndsAtItsZero(t *testing.T) {
	for _, letter := range []byte{1, 'a', 0x80, 0xff} {
		for length := range 20 {
			name := string(bytes.Repeat([]byte{letter}, length))
			for _, element := range [][]byte{bsoncore.AppendNullElement(nil, name), bsoncore.AppendInt64Element(nil, name, 0x0100010001)} {
				if w := Fields(bsoncore.BuildDocument(nil, element)); !w.Next() || !w.Is(name) || w.Next() || w.Err() != nil {
					t.Errorf("%x: the name is %x, error %v", element, w.Key, w.Err())
				}
			}
		}
	}
}

func TestAValueCutShortIsAnError(t *testing.T) {
	elements, _ := bsoncore.Document(everyType(t)).Elements()
	for _, e := range elements {
		for n := 1; n < len(e); n++ {
			if Validate(bsoncore.BuildDocument(nil, e[:n])) == nil {
				t.Errorf("%v cut to %d of %d bytes passed", e.Value().Type, n, len(e))
			}
		}
	}
}

func TestNestingIsBounded(t *testing.T) {
	doc := marshal(t)
	for range maxDepth + 1 {
		doc = marshal(t, bson.Raw(doc))
	}
	if Validate(doc) == nil {
		t.Error("a document nested too deeply passed")
	}
}

func TestTruthIsAServers(t *testing.T) {
	zero, _ := bson.ParseDecimal128("0.00")
	half, _ := bson.ParseDecimal128("0.5")
	for want, values := range map[bool][]any{
		true:  {true, int32(-1), int64(1), 0.5, half, "", bson.A{}, math.NaN()},
		false: {false, int32(0), int64(0), 0.0, zero, nil, bson.Undefined{}},
	} {
		for _, v := range values {
			if got := Lookup(marshal(t, v), "a").True(); got != want {
				t.Errorf("%#v is %v", v, got)
			}
		}
	}
}
