package command

import (
	"strings"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// This file bounds the parts of a request that cost a loop more than one walk over their bytes.
// Each limit is far above what drivers send, and docs/sharing.md lists them.

const (
	// MaxName is in bytes, for a database, a collection or both. No server takes more than 255.
	MaxName = 1024
	// MaxErrorText is in bytes, for an error that the proxy makes or keeps.
	MaxErrorText = 8 << 10

	maxFields         = 10_000   // at the top of a command
	maxReadPreference = 16 << 10 // bytes
	maxCursorIDs      = 30_000
	maxKilledSessions = 10_000
	maxBulkEntries    = 200_000 // twice what a server takes
	maxCompressors    = 64
)

// Excess returns the refusal of a request that is over a limit, or nil. It stops counting at the limit.
func (r *Request) Excess() *Error {
	switch {
	case len(r.ReadPreference.Data) > maxReadPreference:
		return overLimit("$readPreference", maxReadPreference, "bytes")
	case len(r.DB) > MaxName || r.Kind == GetMore && len(r.Collection()) > MaxName: // the kill of a cursor keeps both
		return overLimit("a database's or a collection's name", MaxName, "bytes")
	case r.Kind == KillCursors && longerThan(bsonwalk.Lookup(r.Body, r.cursorsKey()), maxCursorIDs):
		return overLimit(r.Info.Name, maxCursorIDs, "cursor ids")
	case r.Kills() && longerThan(r.argument, maxKilledSessions):
		return overLimit(r.Info.Name, maxKilledSessions, "entries")
	case r.Kind == Hello && r.offersTooManyCompressors():
		return overLimit("compression", maxCompressors, "names")
	case r.Is("bulkWrite"):
		return r.bulkExcess()
	}
	return nil
}

func overLimit(what string, limit int, unit string) *Error {
	return Errorf(BadValue, "%s is over the proxy's limit of %d %s; %s", what, limit, unit, NotRun)
}

func longerThan(array bsonwalk.Value, limit int) bool {
	for w := bsonwalk.Fields(array.Array()); limit >= 0 && w.Next(); {
		limit--
	}
	return limit < 0
}

func (r *Request) offersTooManyCompressors() bool {
	for w := bsonwalk.Fields(r.Body); w.Next(); {
		if w.Is("compression") && longerThan(w.Value, maxCompressors) {
			return true
		}
	}
	return false
}

// bulkExcess bounds the namespaces too, since one is read again for each operation that names it.
func (r *Request) bulkExcess() (err *Error) {
	for _, key := range [...]string{"nsInfo", "ops"} {
		count := 0
		eachOf(r.Msg, key, func(entry []byte) bool {
			count++
			if count > maxBulkEntries {
				err = overLimit("bulkWrite's "+key, maxBulkEntries, "entries")
			} else if key == "nsInfo" && len(nameOf(bsonwalk.Lookup(entry, "ns"))) > MaxName {
				err = overLimit("a namespace in nsInfo", MaxName, "bytes")
			}
			return err == nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Shorten leaves out the middle of a text that has more than limit bytes. An error's end says what became of its request.
func Shorten(text string, limit int) string {
	const gap = " ... "
	if len(text) <= limit {
		return text
	}
	half := (limit - len(gap)) / 2
	return strings.ToValidUTF8(text[:half]+gap+text[len(text)-half:], "")
}
