package mongotest

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
)

// ShardedOptions describe a sharded cluster. The zero value has one shard and one mongos.
// Options apply to the mongos routers; the other servers take Version and Security from them.
type ShardedOptions struct {
	Options
	Mongos int
	Shards int
	// MongodArgs are added to the command lines of the shards and the config server.
	MongodArgs []string
}

// Sharded is a running sharded cluster. Its config server and each shard are sets of one member.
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
	for i := 0; err == nil && i < len(c.Shards); i++ {
		err = c.Mongos[0].Admin(ctx, Doc("addShard", c.Shards[i].seed()))
	}
	if err == nil {
		err = c.Mongos[0].createRoot(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Sharded) startRouters(ctx context.Context, options ShardedOptions) (err error) {
	if c.config, err = StartReplicaSet(ctx, options.set("config", "--configsvr")); err != nil {
		return err
	}
	return together(len(c.Mongos), func(i int) (err error) {
		c.Mongos[i], err = startMongos(ctx, options.Options, c.config.seed())
		return err
	})
}

func (o ShardedOptions) set(name, role string) ReplicaSetOptions {
	return ReplicaSetOptions{
		Options:      Options{Version: o.Version, Security: o.Security, Args: o.MongodArgs},
		Name:         name,
		Members:      []Member{{Args: []string{role}}},
		sharded:      true,
		configServer: role == "--configsvr",
	}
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
