package main

import (
	"context"
	"errors"
	"io"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
)

// tailDriver raises the tail at second 10.
type tailDriver struct {
	driver
	documents int
	opened    uint32
	err       error
}

func (tailDriver) raiseTail(context.Context, string, int) (bson.Timestamp, error) {
	return bson.Timestamp{T: 10}, nil
}

func (d tailDriver) scanToTail(context.Context, string, int, *readconcern.ReadConcern) (int, bson.Timestamp, error) {
	return d.documents, bson.Timestamp{T: d.opened}, d.err
}

func TestACursorThatBeganWithTheTailMayFailButNotEndShort(t *testing.T) {
	for name, c := range map[string]struct {
		driver     tailDriver
		err        error
		violations int
	}{
		"it is whole":     {tailDriver{documents: catalogSize + 1, opened: 10}, nil, 0},
		"it fails":        {tailDriver{documents: batchSize, opened: 10, err: io.EOF}, io.EOF, 0},
		"it began behind": {tailDriver{documents: catalogSize, opened: 9}, errOpenedBehind, 0},
		"it ends short":   {tailDriver{documents: catalogSize, opened: 10}, nil, 1},
	} {
		w := &worker{name: "me", driver: c.driver, history: newHistory()}
		err := scanLocalTail(t.Context(), w)
		if found := w.history.violations; len(found) != c.violations || !errors.Is(err, c.err) {
			t.Errorf("%s: found %v and the error %v, want %d violations and %v", name, found, err, c.violations, c.err)
		}
	}
}
