package peers

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/mongoroute/mongoroute/internal/panics"
)

// Method is a call's name, with the types of its argument and its result. They go as gob, so either side may have further fields.
type Method[Argument, Result any] string

type handler func(ctx context.Context, decode func(any) error) (any, error)

type callHeader struct {
	Method  string
	Timeout time.Duration // 0 for none
}

// failure precedes a result, which follows only if it has no Text.
type failure struct {
	Text     string
	TimedOut bool
}

func (f *failure) Error() string { return f.Text }

func (f *failure) Is(target error) bool { return f.TimedOut && target == context.DeadlineExceeded }

// replyMargin lets a peer say what was left at a deadline.
const replyMargin = 500 * time.Millisecond

// Handle says how this instance answers.
func (m Method[Argument, Result]) Handle(g *Group, answer func(context.Context, Argument) (Result, error)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.handlers[string(m)] = func(ctx context.Context, decode func(any) error) (_ any, err error) {
		defer panics.Catch(&err)
		var argument Argument
		if err := decode(&argument); err != nil {
			return nil, err
		}
		return answer(ctx, argument)
	}
}

func (g *Group) serveCalls(session *yamux.Session) {
	for {
		stream, err := session.Accept()
		if err != nil {
			return
		}
		go g.serveCall(stream)
	}
}

func (g *Group) serveCall(stream net.Conn) {
	defer stream.Close()
	in, out := gob.NewDecoder(stream), gob.NewEncoder(stream)
	var header callHeader
	if in.Decode(&header) != nil {
		return
	}
	ctx, cancel := context.WithCancel(g.ctx)
	defer cancel()
	result, err := g.run(ctx, header, func(argument any) error {
		err := in.Decode(argument)
		go func() { // the caller closes its side when it gives up
			_, _ = stream.Read(make([]byte, 1))
			cancel()
		}()
		return err
	})
	if err != nil {
		_ = out.Encode(failure{err.Error(), errors.Is(err, context.DeadlineExceeded)})
	} else if out.Encode(failure{}) == nil {
		_ = out.Encode(result) // the caller sees the stream end
	}
}

func (g *Group) run(ctx context.Context, header callHeader, decode func(any) error) (any, error) {
	if header.Timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, header.Timeout)
		defer cancel()
	}
	if header.Method != string(stateMethod) {
		select {
		case <-g.open:
		case <-ctx.Done():
			return nil, errStarting
		}
	}
	g.mu.Lock()
	handle := g.handlers[header.Method]
	g.mu.Unlock()
	if handle == nil {
		return nil, fmt.Errorf("it cannot %.64s for a peer", header.Method)
	}
	return handle(ctx, decode)
}

func (m Method[Argument, Result]) callOn(ctx context.Context, session *yamux.Session, argument Argument) (Result, error) {
	header := callHeader{Method: string(m)}
	if deadline, bounded := ctx.Deadline(); bounded {
		header.Timeout = max(time.Until(deadline), time.Millisecond)
	}
	patience, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			pause(patience, replyMargin)
		}
		cancel()
	})()
	done := make(chan Reply[Result], 1)
	go func() { // opening a stream heeds no context
		var reply Reply[Result]
		reply.Err = exchange(patience, session, header, argument, &reply.Result)
		done <- reply
	}()
	select {
	case reply := <-done:
		return reply.Result, reply.Err
	case <-patience.Done():
		return *new(Result), errSilent
	}
}

func exchange(ctx context.Context, session *yamux.Session, header callHeader, argument, result any) error {
	stream, err := session.Open()
	if err != nil {
		return errLinkLost
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()) })()
	in, out, refusal := gob.NewDecoder(stream), gob.NewEncoder(stream), new(failure)
	switch {
	case out.Encode(header) != nil, out.Encode(argument) != nil, in.Decode(refusal) != nil:
		return errLinkLost
	case refusal.Text != "":
		return refusal
	case in.Decode(result) != nil:
		return errLinkLost
	}
	return nil
}

// Call asks one member. An error names it.
func (m Method[Argument, Result]) Call(ctx context.Context, g *Group, to Member, argument Argument) (result Result, err error) {
	err = errLinkLost
	if to.Err != nil {
		err = to.Err
	} else if session := g.newestSession(to.peer); session != nil {
		result, err = m.callOn(ctx, session, argument)
	}
	if err != nil {
		err = fmt.Errorf("the peer %s: %w", to.Address, err)
	}
	return result, err
}

func (g *Group) newestSession(p *Peer) (newest *yamux.Session) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, s := range p.sessions {
		if !s.IsClosed() {
			newest = s
		}
	}
	return newest
}

// Reply is one member's.
type Reply[Result any] struct {
	From   Member
	Result Result
	Err    error
}

// CallEach asks the members side by side, but for those that have stopped.
func (m Method[Argument, Result]) CallEach(ctx context.Context, g *Group, members []Member, argument Argument) (replies []Reply[Result]) {
	for _, member := range members {
		if !member.Stopped {
			replies = append(replies, Reply[Result]{From: member})
		}
	}
	var calls sync.WaitGroup
	for i := range replies {
		r := &replies[i]
		calls.Go(func() { r.Result, r.Err = m.Call(ctx, g, r.From, argument) })
	}
	calls.Wait()
	return replies
}
