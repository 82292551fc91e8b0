package reads

import (
	"errors"
	"io"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/sdam"
)

func TestTheMarkGoesByTheTermFirst(t *testing.T) {
	var m Mark
	for _, c := range []struct{ raise, want Position }{
		{Position{1, 9}, Position{1, 9}}, {Position{1, 8}, Position{1, 9}}, {Position{2, 5}, Position{2, 5}}, {Position{1, 20}, Position{2, 5}},
	} {
		if m.Raise(c.raise); m.Get() != c.want {
			t.Errorf("after %v: got %v, want %v", c.raise, m.Get(), c.want)
		}
	}
}

func TestWhatAMemberCovers(t *testing.T) {
	for name, c := range map[string]struct {
		then  func(*Progress)
		want  Position
		level Level
		is    bool
	}{
		"what a read has seen":      {func(*Progress) {}, Position{1, 10}, Majority, true},
		"that, at a lower level":    {func(*Progress) {}, Position{1, 10}, Local, true},
		"a later write":             {func(*Progress) {}, Position{1, 11}, Local, false},
		"no known write":            {func(*Progress) {}, Position{}, Local, false},
		"a deposed primary's clock": {func(*Progress) {}, Position{2, 5}, Local, false},
		"what its hello shows":      {func(p *Progress) { p.Observe(Position{1, 12}) }, Position{1, 12}, Local, true},
		"that, at a higher level":   {func(p *Progress) { p.Observe(Position{1, 12}) }, Position{1, 12}, Majority, false},
		"after a rollback":          {func(p *Progress) { p.Observe(Position{2, 4}) }, Position{2, 5}, Local, false},
		"a reply from before it":    {func(p *Progress) { p.Observe(Position{2, 4}); p.Raise(Position{1, 11}, Local) }, Position{2, 5}, Local, false},
		"after a restart with less": {func(p *Progress) { p.Reconnect(Position{1, 8}) }, Position{1, 9}, Local, false},
		"after a new connection":    {func(p *Progress) { p.Reconnect(Position{1, 12}) }, Position{1, 10}, Majority, true},
	} {
		var p Progress
		p.Observe(Position{1, 1})
		p.Raise(Position{1, 10}, Majority)
		if c.then(&p); p.Covers(c.want, c.level) != c.is {
			t.Errorf("%s: want %v", name, c.is)
		}
	}
}

func TestLagIsTheAgeOfTheOldestMissingWrite(t *testing.T) {
	var h History
	h.Add(Position{1, 10}, time.Second)
	h.Add(Position{1, 11}, 50*time.Second) // after the set has been idle
	h.Add(Position{1, 10}, 51*time.Second)
	h.Add(Position{1, 12}, 52*time.Second)
	for at, want := range map[command.Timestamp]string{9: "false", 10: "3s", 11: "1s", 12: "0s"} {
		var p Progress
		h.Judge(&p, Position{1, at})
		if lag, known := p.Lag(53 * time.Second); known && lag.String() != want || !known && want != "false" {
			t.Errorf("at %d: got %v, %v; want %s", at, lag, known, want)
		}
	}
	for at := range command.Timestamp(3 * maxHistory) {
		h.Add(Position{2, at}, time.Minute)
	}
	if len(h.seen) != maxHistory {
		t.Errorf("%d writes are kept", len(h.seen))
	}
}

const tick = 250 * time.Millisecond

func TestASlowMemberKeepsLessAndAFewLongReadsDoNotMakeItSlow(t *testing.T) {
	var fast, slow, mixed Pace
	for i := range 200 {
		fast.Sample(time.Millisecond, 0)
		slow.Sample(15*time.Millisecond, 0)
		if mixed.Sample(time.Millisecond, 0); i%5 == 0 {
			mixed.Sample(time.Minute, 0)
		}
	}
	if got := slow.Keeps(&fast); got < 0.15 || got > 0.25 || fast.Keeps(&slow) < 1 || mixed.Keeps(&fast) < 1 {
		t.Errorf("they keep %v, %v and %v", got, fast.Keeps(&slow), mixed.Keeps(&fast))
	}
	for now := time.Duration(0); now < 15*time.Second; now += tick {
		slow.Tick(now, 0)
	}
	if got := slow.Keeps(&fast); got < 1 {
		t.Errorf("with no reads, it still keeps %v", got)
	}
}

func TestASlowMemberKeepsLessThoughItsReadsAreFarApart(t *testing.T) {
	for _, gap := range []time.Duration{tick, 2 * tick, time.Second, 5 * time.Second} {
		var fast, slow Pace
		for now := time.Duration(0); now < 100*gap; now += tick {
			if now%gap == 0 {
				fast.Sample(time.Millisecond, now)
				slow.Sample(gap, now)
			}
			fast.Tick(now, 0)
			slow.Tick(now, 0)
		}
		if got := slow.Keeps(&fast); got != leastShare {
			t.Errorf("with reads of %v, one after another, it keeps %v", gap, got)
		}
	}
}

func TestOnlyAMemberThatHasStartedWarmsUp(t *testing.T) {
	up := func(process byte) sdam.Server {
		return sdam.Server{Type: sdam.RSSecondary, TopologyVersion: &sdam.TopologyVersion{ProcessID: bson.ObjectID{process}}}
	}
	down := sdam.Server{Err: io.EOF}
	for name, c := range map[string]struct {
		seen []sdam.Server
		want float64
	}{
		"at the proxy's start":  {[]sdam.Server{{}, up(1)}, 1},
		"after a lost check":    {[]sdam.Server{up(1), down, up(1)}, 1},
		"after a restart":       {[]sdam.Server{up(1), up(2)}, 0.5},
		"after an initial sync": {[]sdam.Server{{Type: sdam.RSOther}, up(1)}, 0.5},
		"on MongoDB 4.2":        {[]sdam.Server{up(0), down, up(0)}, 0.5},
	} {
		var p, rival Pace
		for _, s := range c.seen {
			p.Observe(&s, time.Hour)
		}
		p.Tick(time.Hour+15*time.Second, 30*time.Second)
		halfway := p.Keeps(&rival)
		if p.Tick(time.Hour+30*time.Second, 30*time.Second); halfway != c.want || p.Keeps(&rival) != 1 {
			t.Errorf("%s: it keeps %v, and then %v", name, halfway, p.Keeps(&rival))
		}
	}
}

func TestTheDefaultConcernIsMajorityUnlessKnownToBeLess(t *testing.T) {
	var d DefaultConcern
	now := time.Second
	for i, c := range []struct {
		reply string
		level Level
		warns bool
		next  time.Duration
	}{
		{`{"ok":0,"code":6}`, Majority, false, time.Second},
		{`{"ok":1,"defaultReadConcern":{"level":"local"}}`, Local, false, time.Second},
		{`{"ok":0,"code":6}`, Local, false, time.Second},
		{`{"ok":1,"defaultReadConcern":{"level":"majority"}}`, Majority, false, time.Second},
		{`{"ok":0,"code":59}`, Local, false, time.Second},
		{`{"ok":0,"code":13}`, Majority, true, time.Minute},
		{`{"ok":0,"code":13}`, Majority, false, time.Minute},
		{`{"ok":1}`, Local, false, time.Second},
	} {
		var body bson.Raw
		var reply command.Reply
		err := bson.UnmarshalExtJSON([]byte(c.reply), false, &body)
		if err = errors.Join(err, reply.ParseBody(body)); err != nil {
			t.Fatal(err)
		}
		due := d.Due(now)
		d.Asking()
		if !due || d.Due(now) {
			t.Errorf("%d: want one question at a time", i)
		}
		warns := d.Take(&reply, now)
		if now += c.next; d.Level() != c.level || warns != c.warns || d.Due(now-1) {
			t.Errorf("%d: level %d, warning %v, or an early question", i, d.Level(), warns)
		}
	}
}
