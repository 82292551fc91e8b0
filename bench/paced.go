package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/test/mongotest/traffic"
)

var givenUp = metric{"givenUp", "given up", "requests"}

// pacedLoad is clients that all start at once with no connection, and pause between their point finds.
type pacedLoad struct {
	clients int
	pause   time.Duration
	// from is how long after their start the measured part begins, whether or not they have been served.
	from time.Duration
	// patience, if set, is how long a find may take, with any login, before its client closes the connection.
	patience time.Duration
}

// pacedClient connects and logs in as part of a find that has no connection, as a driver does.
type pacedClient struct {
	address   string
	session   session
	patience  time.Duration
	connected *client
	attempts  []attempt
}

type attempt struct {
	ended    time.Time
	took     time.Duration
	answered bool
}

func (l pacedLoad) measure(ctx context.Context, t trial) (sample, error) {
	clients, senders := make([]pacedClient, l.clients), make([]traffic.Client, l.clients)
	for i := range clients {
		c := &clients[i]
		c.address, c.patience = t.front.address, l.patience
		c.session = session{client: i, clusterTime: t.upstream.clusterTime, connect: t.upstream.connectAs(0)}
		senders[i] = traffic.Client{Name: "a client", Pause: l.pause, Jobs: []traffic.Job{{Name: "its find", Do: c.try}}}
	}
	from := time.Now().Add(l.from)
	until := from.Add(t.duration)
	running := traffic.Start(ctx, senders...)
	err := sleep(running.Context(), time.Until(until))
	err = cmp.Or(err, running.Stop())
	var attempts []attempt
	for i := range clients {
		clients[i].hangUp()
		attempts = append(attempts, clients[i].attempts...)
	}
	if err != nil {
		return nil, err
	}
	return countAttempts(attempts, from, until)
}

// try fails for anything but a good reply or the end of the client's patience.
func (c *pacedClient) try(ctx context.Context) error {
	start := time.Now()
	err := c.find(ctx, start.Add(cmp.Or(c.patience, replyTimeout)))
	took := time.Since(start)
	c.attempts = append(c.attempts, attempt{ended: start.Add(took), took: took, answered: err == nil})
	if err != nil && c.patience > 0 && took >= c.patience {
		c.hangUp()
		return nil
	}
	return err
}

func (c *pacedClient) find(ctx context.Context, deadline time.Time) (err error) {
	if c.connected == nil {
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		c.connected, err = newClient(ctx, c.address, find(smallDocument), c.session)
		return cmp.Or(err, ctx.Err()) // the end of ctx may have closed the connection
	}
	_ = c.connected.conn.SetDeadline(deadline) // on a closed connection, the exchange fails too
	_, err = c.connected.exchange(new(tally))
	return err
}

func (c *pacedClient) hangUp() {
	if c.connected != nil {
		_ = c.connected.conn.Close()
		c.connected = nil
	}
}

// countAttempts takes the rate from the replies between from and until. The percentiles also
// have the finds that were given up or were still waiting, or starved clients would not show.
func countAttempts(attempts []attempt, from, until time.Time) (sample, error) {
	var latencies []time.Duration
	var answered, unanswered float64
	for _, a := range attempts {
		if a.ended.Before(from) {
			continue
		}
		latencies = append(latencies, a.took)
		if !a.answered {
			unanswered++
		} else if a.ended.Before(until) {
			answered++
		}
	}
	if len(latencies) == 0 {
		return nil, errors.New("no find ended while the round was measured: lengthen -duration")
	}
	slices.Sort(latencies)
	return sample{rate: answered / until.Sub(from).Seconds(), p50: percentile(latencies, 50), p99: percentile(latencies, 99), givenUp: unanswered}, nil
}
