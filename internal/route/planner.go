package route

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/sdam"
	"github.com/mongoroute/mongoroute/selector"
)

const (
	// The cache of read preferences is emptied when it is full, and long ones
	// are left out, so clients cannot grow it.
	maxCached       = 512
	maxCachedLength = 1024
	// From this wire version on, a secondary can run $out and $merge.
	outputOnSecondaryWireVersion = 13
)

// None is the index of no server.
const None = -1

// Planner chooses servers, and remembers what each read preference leaves of a
// description, so that the steady path parses and allocates nothing.
type Planner struct {
	description *sdam.Description
	threshold   time.Duration
	random      *rand.Rand
	members     Members

	primary choice
	cache   map[string]*choice
}

// choice is one read preference, and its result for one description.
type choice struct {
	preference selector.ReadPreference
	of         *sdam.Description
	skip       uint64
	servers    []int
	err        *command.Error
}

// Members tells a Planner of the server at an index.
type Members interface {
	Load(server int) int
	Pace(server int) *reads.Pace
}

// NewPlanner returns one that has no description yet.
func NewPlanner(random *rand.Rand, members Members) *Planner {
	return &Planner{random: random, members: members, cache: map[string]*choice{}}
}

// Use sets the description that indexes refer to, and the latency window.
func (p *Planner) Use(d *sdam.Description, localThreshold time.Duration) {
	p.description, p.threshold = d, localThreshold
}

// Constraints are what earlier attempts have taught about where a request can go.
type Constraints struct {
	NeedsPrimary bool
	Avoid        []string // used only if nothing else suits
	Skip         uint64   // a bit for each member of a replica set that must not be used
	// Spread is set by a choice among several servers.
	Spread bool
}

// Choose returns the index of a server for r, or None if none suits now.
func (p *Planner) Choose(r *command.Request, constraints *Constraints) (int, *command.Error) {
	c, err := p.choiceFor(r, constraints)
	if err != nil {
		return None, err
	}
	servers, err := p.candidates(c, constraints)
	switch {
	case len(servers) == 0:
		return None, err
	case r.InTransaction && p.description.Type == sdam.Sharded:
		return rendezvous(p.description, r.Session, constraints.Avoid), nil
	case p.description.Type == sdam.Sharded && r.AboutMember(): // always the same one
		return rendezvous(p.description, [16]byte{}, constraints.Avoid), nil
	case len(servers) == 1:
		return servers[0], nil
	}
	constraints.Spread = true
	return p.pick(servers), nil
}

// pick takes the less busy of two servers. If that is slow or warming up, it may leave the request to another.
func (p *Planner) pick(servers []int) int {
	n := len(servers)
	i := selector.Pick(n, func(i int) int { return p.members.Load(servers[i]) }, p.random)
	rival := servers[(i+1+p.random.IntN(n-1))%n]
	if keeps := p.members.Pace(servers[i]).Keeps(p.members.Pace(rival)); keeps < 1 && p.random.Float64() >= keeps {
		return rival
	}
	return servers[i]
}

// Mode returns that of the read preference that applies to r.
func (p *Planner) Mode(r *command.Request, constraints *Constraints) selector.Mode {
	c, _ := p.choiceFor(r, constraints) // Choose reports an error
	return c.preference.Mode
}

// Wanted describes the server that r waits for.
func (p *Planner) Wanted(r *command.Request, constraints *Constraints) string {
	c, err := p.choiceFor(r, constraints)
	if err != nil {
		c = &p.primary
	}
	return "read preference " + c.preference.String()
}

// choiceFor validates r's read preference even where it does not apply, as a server does.
func (p *Planner) choiceFor(r *command.Request, constraints *Constraints) (*choice, *command.Error) {
	if !r.ReadPreference.Present() {
		return &p.primary, nil
	}
	c, err := p.parse(r)
	if err != nil || p.needsPrimary(r) || constraints.NeedsPrimary {
		return &p.primary, err
	}
	return c, nil
}

func (p *Planner) needsPrimary(r *command.Request) bool {
	switch r.Kind {
	case command.Write, command.Commit, command.Abort:
		return true
	case command.Output:
		if slices.ContainsFunc(p.description.Servers, func(s sdam.Server) bool {
			return s.Type.DataBearing() && s.MaxWireVersion < outputOnSecondaryWireVersion
		}) {
			return true
		}
	}
	return r.InTransaction || r.Linearizable
}

func (p *Planner) parse(r *command.Request) (*choice, *command.Error) {
	key := r.ReadPreference.Document()
	if c := p.cache[string(key)]; c != nil {
		return c, nil
	}
	preference, err := selector.ParseReadPreference(r.ReadPreference.Raw())
	if err != nil {
		return nil, asCommandError(err)
	}
	c := &choice{preference: preference}
	if key != nil && len(key) <= maxCachedLength {
		if len(p.cache) >= maxCached {
			clear(p.cache)
		}
		p.cache[string(key)] = c
	}
	return c, nil
}

func (p *Planner) candidates(c *choice, constraints *Constraints) ([]int, *command.Error) {
	if len(constraints.Avoid) > 0 {
		return p.search(c.preference, constraints)
	}
	if c.of != p.description || c.skip != constraints.Skip {
		c.servers, c.err = p.search(c.preference, constraints)
		c.of, c.skip = p.description, constraints.Skip
	}
	return c.servers, c.err
}

func (p *Planner) search(preference selector.ReadPreference, constraints *Constraints) (indexes []int, _ *command.Error) {
	d := p.description
	if constraints.Skip != 0 {
		d = new(*d)
		d.Servers = slices.Clone(d.Servers)
		for i := range d.Servers {
			if constraints.Skip>>i&1 != 0 {
				d.Servers[i].Type = sdam.RSOther
			}
		}
	}
	criteria := selector.Criteria{ReadPreference: preference, LocalThreshold: p.threshold, Deprioritized: constraints.Avoid}
	servers, err := criteria.Candidates(d)
	if err != nil {
		return nil, asCommandError(err)
	}
	for _, s := range servers {
		indexes = append(indexes, IndexOf(p.description, s.Address))
	}
	return indexes, nil
}

func asCommandError(err error) *command.Error {
	if e, ok := errors.AsType[*selector.Error](err); ok {
		return &command.Error{Code: command.Code(e.Code), CodeName: e.CodeName, Message: e.Message}
	}
	return command.Errorf(command.IncompatibleServerVersion, "%v", err)
}

// Pinned is Choose for a request that only one server may get. It goes whatever that one's role
// is now: a cursor survives a step-down, and the server knows best what else does.
func Pinned(d *sdam.Description, address string, r *command.Request, h *History) (int, *command.Error) {
	index := IndexOf(d, address)
	switch {
	case index == None:
		return None, Failure(h, command.HostUnreachable, address+" has left the deployment")
	case d.Type == sdam.ReplicaSetWithPrimary && r.InTransaction && d.Servers[index].Type != sdam.RSPrimary && r.Kind != command.KillCursors:
		return None, Failure(h, command.HostUnreachable, address+" is no longer the primary")
	}
	return index, nil
}

// IndexOf returns the index of the server at address, or None.
func IndexOf(d *sdam.Description, address string) int {
	for i := range d.Servers {
		if d.Servers[i].Address == address {
			return i
		}
	}
	return None
}

var primaryPreferred = bsoncore.NewDocumentBuilder().AppendString("mode", "primaryPreferred").Build()

// Adapt sets the edits that a server of the given type needs, and the class that r has there.
func (p *Planner) Adapt(r *command.Request, h *History, server sdam.ServerType, edits *command.Edits) {
	switch {
	case server == sdam.Standalone && r.HasTxnNumber && !r.InTransaction:
		// Drivers number their writes for what looks like a mongos. A repeat
		// keeps its number, and is refused: only that made it safe.
		edits.StripNumber = h.Class != NumberedWrite || !h.MayHaveRun()
		if edits.StripNumber && h.Class == NumberedWrite {
			h.Class, h.LostNumber = OtherWrite, true
		}
	case p.description.Type == sdam.Single && r.Kind != command.Write && r.Kind != command.GetMore && !r.InTransaction:
		if c, _ := p.choiceFor(r, &Constraints{}); c.preference.Mode == selector.Primary {
			if forwarded, send := selector.Forward(sdam.Single, server, c.preference); send && forwarded.Mode == selector.PrimaryPreferred {
				edits.ReadPreference = primaryPreferred
			}
		}
	}
}

// ForLogin returns a server that takes writes, or else a secondary unless needsPrimary is set, or nil.
func ForLogin(d *sdam.Description, needsPrimary bool) *sdam.Server {
	var writers, others []*sdam.Server
	for i := range d.Servers {
		switch s := &d.Servers[i]; {
		case s.Type == sdam.RSSecondary && d.Type != sdam.Single:
			others = append(others, s)
		case s.Type.DataBearing():
			writers = append(writers, s)
		}
	}
	if len(writers) == 0 && !needsPrimary {
		writers = others
	}
	if len(writers) == 0 {
		return nil
	}
	return writers[rand.IntN(len(writers))]
}
