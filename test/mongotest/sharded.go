package mongotest

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// ShardedOptions describe a sharded cluster. The zero value has one shard and one mongos.
// Options apply to the mongos routers; the other servers take Version and Security from them.
type ShardedOptions struct {
	Options
	Mongos int
	Shards int
	// Standby gives each shard a second member, which takes over only at a step-down.
	Standby bool
	// RelayedShards puts a relay in front of each member of a shard.
	RelayedShards bool
	// MongodArgs are added to the command lines of the shards and the config server.
	MongodArgs []string
}

// Sharded is a running sharded cluster. Its config server is a set of one member.
type Sharded struct {
	Mongos []*Server
	Shards []*ReplicaSet

	config *ReplicaSet
}

// StartSharded returns once every mongos answers and the shards are added.
func StartSharded(ctx context.Context, options ShardedOptions) (*Sharded, error) {
	c := &Sharded{Mongos: make([]*Server, cmp.Or(options.Mongos, 1)), Shards: make([]*ReplicaSet, cmp.Or(options.Shards, 1))}
	err := together(len(c.Shards)+1, func(i int) (err error) {
		if i == len(c.Shards) {
			return c.startRouters(ctx, options)
		}
		c.Shards[i], err = StartReplicaSet(ctx, options.set("shard"+strconv.Itoa(i), "--shardsvr"))
		return err
	})
	if err == nil {
		err = c.assemble(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// assemble gives each shard a zone of its own name, and lets no data move unasked.
func (c *Sharded) assemble(ctx context.Context) error {
	var commands []bson.D
	for _, shard := range c.Shards {
		commands = append(commands, Doc("addShard", shard.seed()), Doc("addShardToZone", shard.Name, "zone", shard.Name))
	}
	if err := c.admin(ctx, append(commands, Doc("balancerStop", 1))...); err != nil {
		return err
	}
	return c.Mongos[0].createRoot(ctx)
}

func (c *Sharded) admin(ctx context.Context, commands ...bson.D) error {
	for _, command := range commands {
		if err := c.Mongos[0].Admin(ctx, command); err != nil {
			return err
		}
	}
	return nil
}

// Spread makes a collection whose documents are on the first shard if their _id is below 1, and else on the last.
func (c *Sharded) Spread(ctx context.Context, database, collection string) error {
	name := database + "." + collection
	zone := func(shard *ReplicaSet, from, to any) bson.D {
		return Doc("updateZoneKeyRange", name, "min", Doc("_id", from), "max", Doc("_id", to), "zone", shard.Name)
	}
	err := c.admin(ctx, Doc("enableSharding", database, "primaryShard", c.Shards[0].Name),
		zone(c.Shards[0], bson.MinKey{}, 1), zone(c.Shards[len(c.Shards)-1], 1, bson.MaxKey{}),
		Doc("shardCollection", name, "key", Doc("_id", 1)))
	if err != nil {
		return err
	}
	// A router or a shard that first heard of the collection in a transaction would abort that.
	return together(len(c.Mongos), func(i int) error {
		_, err := c.Mongos[i].Command(ctx, database, Doc("find", collection))
		return err
	})
}

func (c *Sharded) startRouters(ctx context.Context, options ShardedOptions) (err error) {
	c.config, err = StartReplicaSet(ctx, options.set("config", "--configsvr"))
	if err != nil {
		return err
	}
	return together(len(c.Mongos), func(i int) (err error) {
		c.Mongos[i], err = startMongos(ctx, options.Options, c.config.seed())
		return err
	})
}

func (o ShardedOptions) set(name, role string) ReplicaSetOptions {
	set := ReplicaSetOptions{
		Options:      Options{Version: o.Version, Security: o.Security, Args: o.MongodArgs, Relayed: o.RelayedShards && role == "--shardsvr"},
		Name:         name,
		Members:      []Member{{Args: []string{role}}},
		sharded:      true,
		configServer: role == "--configsvr",
	}
	if o.Standby && !set.configServer {
		set.Members, set.ElectionTimeout = append(set.Members, set.Members[0]), time.Minute
	}
	return set
}

func (r *ReplicaSet) seed() string { return r.Name + "/" + strings.Join(addresses(r.Members()), ",") }

// URI names every mongos. Append further options with "&".
func (c *Sharded) URI() string {
	return c.Mongos[0].security.uri(c.Mongos, "directConnection=false")
}

// Close kills every server and removes its data.
func (c *Sharded) Close() error {
	err := closeAll(c.Mongos)
	for _, set := range append([]*ReplicaSet{c.config}, c.Shards...) {
		if set != nil {
			err = errors.Join(err, set.Close())
		}
	}
	return err
}
