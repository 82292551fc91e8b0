package legacy

import (
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/opmsg"
)

var secondaryPreferred = object("$readPreference", text("mode", "secondaryPreferred"))

// pseudoCommands were run by querying these collections.
var pseudoCommands = map[string]string{
	"$cmd.sys.inprog": "currentOp", "$cmd.sys.killop": "killOp", "$cmd.sys.unlock": "fsyncUnlock",
}

func (s *Session) query(message []byte) Step {
	q, err := opmsg.ParseQuery(message)
	db, collection := splitNamespace(string(q.Namespace))
	refuse := s.queryFailed
	if collection == "$cmd" {
		refuse = s.replyOne
	}
	if err != nil {
		return refuse(failure(command.ProtocolError, "%v", err))
	}
	if err := validate(q.Query, q.Projection); err != nil {
		return refuse(failure(command.InvalidBSON, "%v", err))
	}
	c := call{db: db, preference: namedPreference(q)}
	if collection != "$cmd" || !isHello(call{body: commandOf(q.Query)}.name()) {
		s.Host.Note(opmsg.OpQuery.String())
	}
	switch name := pseudoCommands[collection]; {
	case collection == "$cmd":
		c.body = commandOf(q.Query)
	case name != "":
		s.Host.Note(collection)
		filter, _ := unwrap(q.Query)
		c.db, c.body = "admin", document(number(name, 1), except(filter, "$readPreference"))
	default:
		if s.impliesSecondary(q, c) && !command.Unreplicated([]byte(db), []byte(collection)) {
			c.preference = secondaryPreferred
		}
		return s.find(c, collection, q)
	}
	if s.impliesSecondary(q, c) && !aboutMember(c) {
		c.preference = secondaryPreferred
	}
	return s.command(c, func(reply []byte) Step { return s.replyOne(s.Host.WithTimes(reply)) })
}

// isHello reports whether servers still take the command in an OP_QUERY.
func isHello(name string) bool { return name == "hello" || name == "isMaster" || name == "ismaster" }

// namedPreference returns the $readPreference field that q has, or nil.
func namedPreference(q opmsg.Query) []byte {
	named := bsonwalk.Lookup(q.Query, "$readPreference")
	if !named.Present() { // as a mongos wrote it for a shard
		named = bsonwalk.Lookup(bsonwalk.Lookup(q.Query, "$queryOptions").Document(), "$readPreference")
	}
	return field("$readPreference", named)
}

// impliesSecondary reports whether the secondaryOk bit stands for a read preference. Sent to a primary it asks
// for nothing: drivers also set it for primaryPreferred and on every direct connection, and expect current data.
func (s *Session) impliesSecondary(q opmsg.Query, c call) bool {
	return c.preference == nil && q.Flags&opmsg.QuerySecondaryOK != 0 && !s.Host.PresentsAsPrimary()
}

func aboutMember(c call) bool {
	var r command.Request
	return r.Parse(c.message()) == nil && r.AboutMember()
}

// commandOf takes a command out of its wrapper, if it has one. Many commands
// have a field "query", so only a first field counts.
func commandOf(query []byte) []byte {
	var limit []byte
	if w := bsonwalk.Fields(query); w.Next() && (w.Is("$query") || w.Is("query")) && w.Document() != nil {
		if !bsonwalk.Lookup(w.Document(), "maxTimeMS").Present() {
			limit = field("maxTimeMS", bsonwalk.Lookup(query, "$maxTimeMS"))
		}
		query = w.Document()
	}
	return document(except(query, "$db", "$readPreference", "$queryOptions"), limit)
}

// unwrap parts a query's filter from its modifiers, which are nil if it has none.
func unwrap(query []byte) (filter, modifiers []byte) {
	for _, key := range [...]string{"$query", "query"} {
		if filter := bsonwalk.Lookup(query, key).Document(); filter != nil {
			return filter, query
		}
	}
	return query, nil
}

func (s *Session) find(c call, collection string, q opmsg.Query) Step {
	filter, modifiers := unwrap(q.Query)
	c.body = document(text("find", collection), embedded("filter", filter), findModifiers(modifiers),
		when(q.Projection != nil, embedded("projection", q.Projection)),
		when(q.NumberToSkip != 0, number("skip", int64(q.NumberToSkip))),
		findBatching(int64(q.NumberToReturn)), findFlags(q.Flags))
	if bsonwalk.Lookup(modifiers, "$explain").True() {
		c.body = document(embedded("explain", c.body))
		return s.command(c, s.explained)
	}
	open := &cursor{namespace: string(q.Namespace), exhaust: q.Flags&opmsg.QueryExhaust != 0}
	return s.command(c, func(reply []byte) Step { return s.deliver(open, reply) })
}

// findOptions are find's names for the modifiers. Like the servers of the
// time, the proxy ignores a modifier that it does not know.
var findOptions = map[string]string{
	"$orderby": "sort", "orderby": "sort", "$hint": "hint", "$comment": "comment", "$maxTimeMS": "maxTimeMS",
	"$min": "min", "$max": "max", "$returnKey": "returnKey", "$showDiskLoc": "showRecordId",
}

func findModifiers(modifiers []byte) (fields []byte) {
	for w := bsonwalk.Fields(modifiers); w.Next(); {
		switch option := findOptions[string(w.Key)]; {
		case option == "returnKey" || option == "showRecordId":
			fields = append(fields, boolean(option, w.True())...)
		case option == "sort" && w.Type == bsoncore.TypeArray:
			fields = append(fields, joinedSort(w.Array())...)
		case option != "":
			fields = append(fields, field(option, w.Value)...)
		}
	}
	return fields
}

// joinedSort reads the order [{a: 1}, {b: -1}], from languages whose maps have none.
func joinedSort(list []byte) []byte {
	keys, onlyDocuments := documentsIn(list)
	if !onlyDocuments {
		return bsoncore.AppendArrayElement(nil, "sort", list) // for the server to refuse
	}
	for i, key := range keys {
		keys[i] = fieldsOf(key)
	}
	return object("sort", keys...)
}

// findBatching reads numberToReturn: the size of the first batch, which is also the last if it is negative or 1.
func findBatching(n int64) []byte {
	switch {
	case n == 0:
		return nil
	case n > 1:
		return number("batchSize", n)
	}
	n = max(n, -n)
	return fieldsOf(document(number("limit", n), number("batchSize", n), boolean("singleBatch", true)))
}

func findFlags(flags opmsg.QueryFlags) []byte {
	set := func(flag opmsg.QueryFlags, option string) []byte {
		return when(flags&flag == flag, boolean(option, true))
	}
	return fieldsOf(document(
		set(opmsg.QueryTailable, "tailable"),
		set(opmsg.QueryTailable|opmsg.QueryAwaitData, "awaitData"),
		set(opmsg.QueryOplogReplay, "oplogReplay"),
		set(opmsg.QueryNoCursorTimeout, "noCursorTimeout"),
		set(opmsg.QueryPartial, "allowPartialResults")))
}

func (s *Session) explained(reply []byte) Step {
	if !succeeded(reply) {
		return s.queryFailed(reply)
	}
	return s.replyOne(document(except(reply, "ok", "operationTime", "$clusterTime")))
}

// queryFailed reports a command's error as that of a query or an OP_GET_MORE.
func (s *Session) queryFailed(reply []byte) Step {
	body := document(text("$err", stringAt(reply, "errmsg")), only(reply, "code"), only(reply, "ok"))
	return s.reply(opmsg.Reply{Flags: opmsg.ReplyQueryFailure, NumberReturned: 1, Documents: body})
}
