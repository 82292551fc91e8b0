package command

import (
	"iter"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// RefreshSessions returns the command that counts as a use of these sessions.
func RefreshSessions(sessions iter.Seq[[16]byte]) []byte {
	list := bsoncore.NewArrayBuilder()
	for id := range sessions {
		list.AppendDocument(bsoncore.NewDocumentBuilder().AppendBinary("id", bson.TypeBinaryUUID, id[:]).Build())
	}
	return bsoncore.NewDocumentBuilder().AppendArray("refreshSessions", list.Build()).AppendString("$db", "admin").Build()
}

// eachKilled visits the entries of a killSessions or a killAllSessionsByPattern, each with the lsid that it names.
func (r *Request) eachKilled(visit func(entry, lsid []byte)) {
	for w := bsonwalk.Fields(r.argument.Array()); w.Next(); {
		switch {
		case r.Is("killSessions"):
			visit(w.Document(), w.Document())
		case r.Is("killAllSessionsByPattern"):
			visit(w.Document(), bsonwalk.Lookup(w.Document(), "lsid").Document())
		}
	}
}

func idOf(lsid []byte) (session [16]byte) {
	copy(session[:], bsonwalk.Lookup(lsid, "id").Binary())
	return session
}

// KilledSessions returns those that the command ends by their ids.
func (r *Request) KilledSessions() (sessions map[[16]byte]bool) {
	sessions = map[[16]byte]bool{}
	r.eachKilled(func(_, lsid []byte) { sessions[idOf(lsid)] = true })
	delete(sessions, [16]byte{})
	return sessions
}

// AlsoKilling returns the command's body with an entry for each stand-in of a session that it names.
// The new entry differs only in its id, so the server checks the same rights for it.
func (r *Request) AlsoKilling(standIns map[[16]byte][][16]byte) []byte {
	entries, added := bsoncore.NewArrayBuilder(), map[[16]byte]int{}
	for w := bsonwalk.Fields(r.argument.Array()); w.Next(); {
		entries.AppendValue(bsoncore.Value{Type: w.Type, Data: w.Data})
	}
	r.eachKilled(func(entry, lsid []byte) {
		const maxOwners = 4 // a session that is named again and again must not multiply the message
		added[idOf(lsid)]++
		if added[idOf(lsid)] > maxOwners {
			return
		}
		for _, id := range standIns[idOf(lsid)] {
			other := Replace(lsid, "id", bsoncore.AppendBinaryElement(nil, "id", bson.TypeBinaryUUID, id[:]))
			if !r.Is("killSessions") {
				other = Replace(entry, "lsid", bsoncore.AppendDocumentElement(nil, "lsid", other))
			}
			entries.AppendDocument(other)
		}
	})
	return Replace(r.Body, string(r.Name), bsoncore.AppendArrayElement(nil, string(r.Name), entries.Build()))
}
