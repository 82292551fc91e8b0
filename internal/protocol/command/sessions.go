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

// Kills reports whether the command ends an operation, or the work of sessions.
func (r *Request) Kills() bool {
	return r.Kind == OneMember && (r.Is("killSessions") || r.Is("killAllSessions") || r.Is("killAllSessionsByPattern") || r.Is("killOp"))
}

// Kill is what such a command ends. It shares no memory with the request.
type Kill struct {
	// Operation is set for a killOp, which may end any that is running.
	Operation bool

	Named  map[[16]byte]bool // true if the entry may be for another user's
	Listed bool              // it is a killSessions, which ends its own user's sessions if it names none
	Empty  bool
}

// Kill is for a request that Kills.
func (r *Request) Kill() *Kill {
	k := &Kill{Operation: r.Is("killOp"), Listed: r.Is("killSessions"), Named: map[[16]byte]bool{}, Empty: len(r.argument.Array()) == bsoncore.EmptyDocumentLength}
	r.eachKilled(func(_, lsid []byte) {
		k.Named[idOf(lsid)] = k.Named[idOf(lsid)] || bsonwalk.Lookup(lsid, "uid").Present()
	})
	return k
}

// Names reports whether the command has the session's id.
func (k *Kill) Names(session [16]byte) bool {
	_, named := k.Named[session]
	return named && session != [16]byte{}
}

// SurelyEnds reports whether the command ends a session whatever its user's rights. mine says that it is the same user's.
func (k *Kill) SurelyEnds(session [16]byte, mine bool) bool {
	return k.Listed && mine && (k.Names(session) || k.Empty && session != [16]byte{})
}

// MayEnd reports whether it does if it succeeds, or may.
func (k *Kill) MayEnd(session [16]byte, mine bool) bool {
	return k.SurelyEnds(session, mine) || k.Named[session] || !k.Listed && !k.Operation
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
