package route

import (
	"maps"
	"slices"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/sdam"
)

// cursorHolders lists the servers that might have a cursor whose pin is not
// known, the likeliest first. Those that cannot be seen now are included.
func cursorHolders(d *sdam.Description) (addresses []string) {
	var arbiters []string
	for i := range d.Servers {
		arbiters = append(arbiters, d.Servers[i].Arbiters...)
	}
	for _, holds := range [...]func(sdam.ServerType) bool{
		func(t sdam.ServerType) bool { return t == sdam.RSPrimary },
		func(t sdam.ServerType) bool { return t != sdam.RSPrimary && t.DataBearing() },
		func(t sdam.ServerType) bool { return !t.Known() },
	} {
		for i := range d.Servers {
			if s := &d.Servers[i]; holds(s.Type) && !slices.Contains(arbiters, s.Address) {
				addresses = append(addresses, s.Address)
			}
		}
	}
	return addresses
}

// search asks the members in turn for a cursor that has no pin: another
// instance may have opened it, or its pin has expired.
type search struct {
	getMore     []byte
	servers     []string // the first is being asked
	unreachable string   // a member that could not say
}

// SearchCursor returns the script for a getMore whose cursor has no pin, or nil
// while no member can be seen.
func SearchCursor(getMore []byte, d *sdam.Description) (script.Script, script.Step) {
	if !slices.ContainsFunc(d.Servers, func(s sdam.Server) bool { return s.Type.DataBearing() }) {
		return nil, script.Step{}
	}
	s := &search{getMore: getMore, servers: cursorHolders(d)}
	return s, s.ask()
}

func (s *search) ask() script.Step {
	return script.Run(script.Command{Message: s.getMore, Server: s.servers[0]})
}

func (s *search) Continue(result script.Result) script.Step {
	reply := result.Reply()
	if reply.Code == command.HostUnreachable && !result.MayHaveRun {
		s.unreachable = s.servers[0]
	} else if reply.Code != command.CursorNotFound {
		return script.Step{Pass: true}
	}
	s.servers = s.servers[1:]
	switch {
	case len(s.servers) > 0:
		return s.ask()
	case s.unreachable == "":
		return script.Step{Pass: true}
	}
	return script.Step{Error: Failure(&History{Class: GetMore, ChangeStream: true}, command.HostUnreachable,
		"the cursor was not found, but it may be on "+s.unreachable+", which cannot be reached")}
}

func (*search) Abandon() script.Step { return script.Step{} }

// CursorPlace is a cursor as its server knows it. That id is not its client's once it has been replayed.
type CursorPlace struct {
	Server string
	ID     int64
}

// results merges the servers' replies about cursors.
type results interface {
	Add(cursors command.CursorIDs, body []byte)
	Fate(id int64) command.Fate
	Document(ids []int64) []byte
}

// kill is a killCursors or a releaseMemory that is split by server, and answered when all have.
type kill struct {
	ids     []int64
	parts   []command.CursorIDs // by command
	running int
	results results
	ended   func(id, serverID int64, fate command.Fate)
}

// KillCursors returns the script for a killCursors, which tells ended what
// has become of each cursor. It returns nil if the request must go
// whole: a server says best what is wrong with it, or its transaction says where to go.
func KillCursors(r *command.Request, placeOf func(id int64) CursorPlace, d *sdam.Description, ended func(id, serverID int64, fate command.Fate)) (script.Script, script.Step) {
	k := &kill{ids: r.CursorIDs(), ended: ended, results: new(command.KillResults)}
	if r.Is("releaseMemory") {
		k.results = new(command.ReleaseResults)
	}
	byServer := serversOf(k.ids, r.InTransaction, placeOf, d)
	if len(byServer) == 0 {
		return nil, script.Step{}
	}
	var step script.Step
	for _, server := range slices.Sorted(maps.Keys(byServer)) {
		message := opmsg.AppendMsg(nil, 0, 0, 0, r.WithCursorIDs(slices.Sorted(maps.Keys(byServer[server]))))
		step.Commands = append(step.Commands, script.Command{Message: message, Server: server, OutlivesClient: true})
		k.parts = append(k.parts, byServer[server])
	}
	k.running = len(k.parts)
	return k, step
}

// serversOf sends an id whose place is not known to every member that might have it, except in a transaction.
func serversOf(ids []int64, inTransaction bool, placeOf func(id int64) CursorPlace, d *sdam.Description) map[string]command.CursorIDs {
	byServer := map[string]command.CursorIDs{}
	add := func(server string, serverID, id int64) {
		if byServer[server] == nil {
			byServer[server] = command.CursorIDs{}
		}
		byServer[server][serverID] = id
	}
	for _, id := range ids {
		switch place := placeOf(id); {
		case place.Server != "":
			add(place.Server, place.ID, id)
		case inTransaction:
			return nil
		default:
			for _, server := range cursorHolders(d) {
				add(server, id, id)
			}
		}
	}
	return byServer
}

func (k *kill) Continue(result script.Result) script.Step {
	k.results.Add(k.parts[result.Index], result.Body)
	k.running--
	if k.running > 0 {
		return script.Step{}
	}
	for _, part := range k.parts {
		for serverID, id := range part {
			k.ended(id, serverID, k.results.Fate(id))
		}
	}
	return script.Step{Answer: k.results.Document(k.ids)}
}

func (*kill) Abandon() script.Step { return script.Step{} }
