package mongotest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// ReplicaSetOptions describe a replica set. The zero value is "rs0" with three equal members.
type ReplicaSetOptions struct {
	Options
	Name string
	// Members has one entry for each member. The first starts as primary.
	Members []Member
	// ElectionTimeout is 2 s unless set. Give a set that must keep its primary on a busy machine a long one.
	ElectionTimeout time.Duration
	// HeartbeatInterval is 500 ms unless set. A server's own default is 2 s.
	HeartbeatInterval time.Duration
	// Unchained has the secondaries copy from the primary alone, so that stopping one does not stop another.
	Unchained bool

	sharded, configServer bool
}

// Member describes one member.
type Member struct {
	Tags map[string]string
	// Settings are further fields of its entry in the set's config, such as priority, hidden or arbiterOnly.
	Settings bson.M
	// Args are added to its command line.
	Args []string
	// Version replaces the set's. The first member must have the oldest, since it decides the set's features.
	Version string
}

// ReplicaSet is a running replica set.
type ReplicaSet struct {
	Name string

	options ReplicaSetOptions

	mu      sync.Mutex
	members []*Server
	removed []*Server
	nextID  int
}

// StartReplicaSet returns once the first member is primary and the others follow it.
func StartReplicaSet(ctx context.Context, options ReplicaSetOptions) (*ReplicaSet, error) {
	if len(options.Members) == 0 {
		options.Members = make([]Member, 3)
	}
	options.ElectionTimeout = cmp.Or(options.ElectionTimeout, 2*time.Second)
	n := len(options.Members)
	r := &ReplicaSet{Name: cmp.Or(options.Name, "rs0"), options: options, members: make([]*Server, n), nextID: n}
	err := together(n, func(i int) (err error) {
		r.members[i], err = r.startMember(ctx, options.Members[i])
		return err
	})
	if err == nil {
		err = r.initiate(ctx)
	}
	if err == nil && !options.sharded {
		err = r.members[0].createRoot(ctx)
	}
	if err == nil && !options.sharded {
		// MongoDB 4.2 forgets the set's config if it is killed within a moment of taking it.
		err = r.members[0].Admin(ctx, Doc("fsync", 1))
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *ReplicaSet) startMember(ctx context.Context, member Member) (*Server, error) {
	options := r.options.Options
	options.Version = cmp.Or(member.Version, options.Version)
	return startMongod(ctx, options, append([]string{"--replSet", r.Name, "--oplogSize", "512"}, member.Args...)...)
}

func (r *ReplicaSet) initiate(ctx context.Context) error {
	var entries []bson.M
	for i, member := range r.options.Members {
		entries = append(entries, member.entry(i, r.members[i]))
	}
	config := Doc("_id", r.Name, "members", entries, "configsvr", r.options.configServer, "settings", Doc(
		"electionTimeoutMillis", r.options.ElectionTimeout.Milliseconds(), "chainingAllowed", !r.options.Unchained,
		"heartbeatIntervalMillis", cmp.Or(r.options.HeartbeatInterval.Milliseconds(), 500)))
	if err := r.members[0].Admin(ctx, Doc("replSetInitiate", config)); err != nil {
		return err
	}
	if err := r.StepUp(ctx, r.members[0]); err != nil {
		return err
	}
	if err := r.WaitHealthy(ctx); err != nil {
		return err
	}
	// A slow start can cost the first member its place.
	return r.StepUp(ctx, r.members[0])
}

// Rebuild wipes the members that the set began with and initiates it again, as a restore does. Later members are killed.
func (r *ReplicaSet) Rebuild(ctx context.Context) error {
	members := r.Members()
	for _, m := range members {
		m.Kill()
	}
	err := together(len(r.options.Members), func(i int) error {
		data := filepath.Join(members[i].dir.path, "data")
		if err := errors.Join(os.RemoveAll(data), os.Mkdir(data, 0o700)); err != nil {
			return err
		}
		return members[i].Start(ctx)
	})
	if err != nil {
		return err
	}
	return r.initiate(ctx)
}

func (m Member) entry(id int, s *Server) bson.M {
	entry := bson.M{"_id": id, "host": s.Address}
	if m.Tags != nil {
		entry["tags"] = m.Tags
	}
	maps.Copy(entry, m.Settings)
	return entry
}

// Members returns the members, up or down, in the order in which they joined.
func (r *ReplicaSet) Members() []*Server {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.members)
}

// URI names every member and the set. Append further options with "&".
func (r *ReplicaSet) URI() string {
	return r.options.Security.uri(r.Members(), "replicaSet="+r.Name)
}

// Close kills all members, removed ones too, and removes their data.
func (r *ReplicaSet) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return closeAll(slices.Concat(r.members, r.removed))
}

// Primary waits until exactly one member that is neither down nor frozen takes writes.
func (r *ReplicaSet) Primary(ctx context.Context) (primary *Server, err error) {
	err = Wait(ctx, "a primary of "+r.Name, func(ctx context.Context) (err error) {
		primary, _, err = r.survey(ctx)
		return err
	})
	return primary, err
}

// WaitHealthy waits until there is a primary, and every other member that is
// neither down nor frozen is a secondary or an arbiter.
func (r *ReplicaSet) WaitHealthy(ctx context.Context) error {
	return Wait(ctx, "the members of "+r.Name, func(ctx context.Context) error {
		_, unready, err := r.survey(ctx)
		if err == nil && len(unready) > 0 {
			return fmt.Errorf("not following the primary: %v", addresses(unready))
		}
		return err
	})
}

func (r *ReplicaSet) survey(ctx context.Context) (primary *Server, unready []*Server, err error) {
	// A member may be frozen while it is being asked.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var primaries []*Server
	for _, member := range r.Members() {
		if !member.responsive() {
			continue
		}
		switch role, _ := member.Hello(ctx); {
		case role.Primary:
			primaries = append(primaries, member)
		case !role.Secondary && !role.Arbiter:
			unready = append(unready, member)
		}
	}
	if len(primaries) != 1 {
		return nil, unready, fmt.Errorf("primaries: %v", addresses(primaries))
	}
	return primaries[0], unready, nil
}

// StepUp holds elections until member is primary.
func (r *ReplicaSet) StepUp(ctx context.Context, member *Server) error {
	return Wait(ctx, member.Address+" to become primary", func(ctx context.Context) error {
		role, err := member.Hello(ctx)
		if err != nil || role.Primary {
			return err
		}
		if !role.Secondary {
			return errors.New("it is not a secondary, or has won and takes no writes yet")
		}
		// A member that stepped down refuses to stand until it is unfrozen; a winner refuses this.
		if err := member.Admin(ctx, Doc("replSetFreeze", 0)); err != nil {
			return err
		}
		return errors.Join(errors.New("it takes no writes yet"), member.Admin(ctx, Doc("replSetStepUp", 1)))
	})
}

// StepDown has the primary hand over, and returns its successor once that takes writes.
func (r *ReplicaSet) StepDown(ctx context.Context) (*Server, error) {
	old, err := r.Primary(ctx)
	if err != nil {
		return nil, err
	}
	if err := old.Admin(ctx, Doc("replSetStepDown", 60, "secondaryCatchUpPeriodSecs", 30)); err != nil {
		return nil, err
	}
	next, err := r.Primary(ctx)
	if err != nil {
		return nil, err
	}
	// The old primary may stand again, so that step-downs can follow one another.
	return next, old.Admin(ctx, Doc("replSetFreeze", 0))
}
