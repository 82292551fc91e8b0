package reads

import (
	"io"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/sdam"
)

func TestWhatAMemberCovers(t *testing.T) {
	at := func(term int64, last, majority command.Timestamp) Points {
		return Points{Position{term, last}, Position{term, majority}}
	}
	for name, c := range map[string]struct {
		then func(*Progress)
		want Points
		is   bool
	}{
		"what it has shown":         {func(*Progress) {}, at(1, 10, 8), true},
		"a later write":             {func(*Progress) {}, at(1, 11, 8), false},
		"a later majority":          {func(*Progress) {}, at(1, 10, 9), false},
		"a deposed primary's clock": {func(*Progress) {}, at(2, 5, 5), false},
		"a write that was undone":   {func(p *Progress) { p.Observe(at(2, 4, 4)) }, at(1, 11, 8), true},
		"an overtaken answer":       {func(p *Progress) { p.Observe(at(1, 9, 7)) }, at(1, 10, 8), true},
		"after a rollback":          {func(p *Progress) { p.Observe(at(2, 4, 4)) }, at(2, 5, 4), false},
		"after a restart with less": {func(p *Progress) { p.Reconnect(at(1, 9, 8)) }, at(1, 10, 8), false},
		"after a new connection":    {func(p *Progress) { p.Reconnect(at(1, 12, 12)) }, at(1, 10, 8), true},
	} {
		var p Progress
		p.Observe(at(1, 10, 8))
		if c.then(&p); p.Covers(c.want) != c.is {
			t.Errorf("%s: want %v", name, c.is)
		}
	}
}

func TestWhatEachLevelNeeds(t *testing.T) {
	last, majority := Position{2, 10}, Position{1, 5}
	for _, c := range []struct {
		level   Level
		asked   command.Timestamp
		want    Points
		reached bool
	}{
		{Unnamed, 0, Points{last, majority}, true},
		{Local, 7, Points{Last: last}, true},
		{Local, 11, Points{Last: last}, false},
		{Majority, 0, Points{Majority: majority}, true},
		{Majority, 7, Points{Majority: Position{1, 7}}, true},
		{Majority, 11, Points{Majority: majority}, false},
	} {
		if want, reached := c.level.Needs(Points{last, majority}, c.asked); want != c.want || reached != c.reached {
			t.Errorf("level %d after %d: got %v, %v", c.level, c.asked, want, reached)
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
