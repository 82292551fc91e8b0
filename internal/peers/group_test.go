package peers

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

const echo Method[string, string] = "echo"

// instance is a Group behind a relay, which stands for its admin port.
type instance struct {
	*Group
	port *mongotest.Relay

	mu     sync.Mutex
	heard  []int
	missed bool
}

func newInstance(t *testing.T) *instance {
	in := &instance{Group: New(zap.NewNop(), func() State { return State{Version: "v1"} })}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { in.Accept(w, r, func() {}) }))
	t.Cleanup(server.Close)
	t.Cleanup(in.Close)
	in.port = mongotest.Use(t, mongotest.StartRelay, server.Listener.Addr().String())
	echo.Handle(in.Group, func(ctx context.Context, text string) (string, error) {
		switch text {
		case "panic":
			panic(text)
		case "wait":
			<-ctx.Done()
			return "", errors.Join(errors.New("1 is left"), ctx.Err())
		}
		return text, nil
	})
	Hear.Handle(in.Group, func(_ context.Context, batch Notices) (bool, error) {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.missed = in.missed || batch.Missed
		for _, item := range batch.Items {
			in.heard = append(in.heard, item.(int))
		}
		return true, nil
	})
	in.Open()
	return in
}

func (in *instance) list(token string, all ...*instance) {
	s := Settings{Token: token}
	for _, other := range all {
		s.Names = append(s.Names, other.port.Address)
	}
	in.Configure(s)
}

// onlyMember waits until there is one, whose error has the words, or which has none if those are empty.
func (in *instance) onlyMember(t *testing.T, words string) (m Member) {
	t.Helper()
	mongotest.Eventually(t, "one member that says: "+words, func(context.Context) error {
		all := in.Members()
		if len(all) != 1 {
			return errors.New("there is another number of them")
		}
		m = all[0]
		if words == "" && m.Err == nil && m.State.Version != "" || words != "" && m.Err != nil && strings.Contains(m.Err.Error(), words) {
			return nil
		}
		return errors.Join(errors.New("not yet"), m.Err)
	})
	return m
}

func linked(t *testing.T) (a, b *instance) {
	a, b = newInstance(t), newInstance(t)
	a.list("token", a, b)
	b.list("token", a, b)
	a.onlyMember(t, "")
	b.onlyMember(t, "")
	return a, b
}

func TestACallGetsItsAnswerOrAnErrorThatNamesThePeer(t *testing.T) {
	t.Parallel()
	a, b := linked(t)
	peer := a.onlyMember(t, "")
	if got, err := echo.Call(t.Context(), a.Group, peer, "hello"); got != "hello" || err != nil || peer.ID != b.ID {
		t.Errorf("got %q and %v, from %+v", got, err, peer)
	}
	if _, err := echo.Call(t.Context(), a.Group, peer, "panic"); err == nil || !strings.Contains(err.Error(), b.port.Address) {
		t.Errorf("a panic: got %v", err)
	}
	if _, err := Method[bool, bool]("newer").Call(t.Context(), a.Group, peer, true); err == nil || !strings.Contains(err.Error(), "cannot newer") {
		t.Errorf("a method that it lacks: got %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := echo.Call(ctx, a.Group, peer, "wait"); err == nil {
		t.Error("a call has outlasted its deadline")
	}
}

func TestWhyThereIsNoLinkIsSaid(t *testing.T) {
	t.Parallel()
	a, b := newInstance(t), newInstance(t)
	a.list("token", a, b)
	a.onlyMember(t, "no peers in its own config")
	b.list("another", a, b)
	if m := a.onlyMember(t, "another admin token"); m.Stopped {
		t.Error("a peer with another token counts as stopped")
	}
	b.onlyMember(t, "another admin token")
	a.Configure(Settings{Names: []string{mongotest.Use(t, func(context.Context, any) (*mongotest.Port, error) { return mongotest.ReservePort() }, nil).Address}})
	if m := a.onlyMember(t, "refused"); !m.Stopped {
		t.Error("an address at which nothing listens does not count as stopped")
	}
}

func TestALinkServesBothWaysThoughOnlyOneSideKnowsTheOthersAddress(t *testing.T) {
	t.Parallel()
	a, b := newInstance(t), newInstance(t)
	a.list("token", a, b)
	b.list("token", b)
	if got, err := echo.Call(t.Context(), b.Group, b.onlyMember(t, ""), "back"); got != "back" || err != nil {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestAPeerIsToldAgainUntilItHasHeard(t *testing.T) {
	t.Parallel()
	a, b := linked(t)
	releases := []func(){a.port.Delay(), b.port.Delay()}
	a.port.Mute()
	b.port.Mute()
	a.Tell(1, 1)
	last := a.Tell(2, 1)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if a.AwaitHeard(ctx, last, time.Hour) {
		t.Error("it is said to have heard through a link that carries nothing")
	}
	a.port.Cut()
	b.port.Cut()
	for _, release := range releases {
		release()
	}
	if !a.AwaitHeard(t.Context(), last, time.Minute) {
		t.Fatal("it has not heard")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if got := slices.Compact(slices.Sorted(slices.Values(b.heard))); !slices.Equal(got, []int{1, 2}) || b.missed {
		t.Errorf("it has heard %v, and missed some: %v", b.heard, b.missed)
	}
}

func TestAPeerThatWasAwayForTooManyNoticesIsToldThatItHasMissedSome(t *testing.T) {
	t.Parallel()
	a, b := newInstance(t), newInstance(t)
	a.list("token", a, b)
	a.Tell(1, maxWeight)
	last := a.Tell(2, 1)
	b.list("token", a, b)
	a.onlyMember(t, "")
	if !a.AwaitHeard(t.Context(), last, time.Minute) {
		t.Fatal("it has not heard")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slices.Equal(slices.Compact(b.heard), []int{2}) || !b.missed {
		t.Errorf("it has heard %v, and missed some: %v", b.heard, b.missed)
	}
}

func TestAStateOfAnotherReleaseIsRead(t *testing.T) {
	var wire bytes.Buffer
	if err := gob.NewEncoder(&wire).Encode(struct{ Version, Later string }{"v9", "unknown"}); err != nil {
		t.Fatal(err)
	}
	var theirs State
	if err := gob.NewDecoder(&wire).Decode(&theirs); err != nil || theirs.Version != "v9" {
		t.Fatalf("got %+v and %v", theirs, err)
	}
	theirs.Settings = map[string]string{"shared": "x", "changed": "y", "added": "z"}
	mine := State{Version: "v1", Settings: map[string]string{"shared": "x", "changed": "x"}}
	if got := mine.Differences(&theirs); !slices.Equal(got, []string{"changed"}) {
		t.Errorf("the differences are %v", got)
	}
}

func TestWhenTwoDeploymentsAreTheSame(t *testing.T) {
	set := func(name string, servers ...string) Set {
		s := Set{Name: name, Servers: map[string]string{}}
		for _, server := range servers {
			address, process, _ := strings.Cut(server, "=")
			s.Servers[address] = process
		}
		return s
	}
	for name, c := range map[string]struct {
		other Set
		same  bool
	}{
		"one member has restarted":       {set("rs", "a=1", "b=9"), true},
		"no member has answered yet":     {set("", "a"), true},
		"another name":                   {set("other", "a=1"), false},
		"the same name on other hosts":   {set("rs", "x=1", "y=2"), false},
		"the same hosts on another site": {set("rs", "a=8", "b=9", "c"), false},
	} {
		if got := set("rs", "a=1", "b=2", "c=3").Same(c.other); got != c.same {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
