package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/mongoroute/mongoroute/internal/peers"
)

const reloadMethod peers.Method[bool, bool] = "reload"

func (s *Server) servePeers() {
	reloadMethod.Handle(peers.Unseal(s.router.Peers()), func(context.Context, bool) (bool, error) { return true, s.reload() })
}

func (s *Server) servePeer(w http.ResponseWriter, r *http.Request) {
	var group *peers.Group
	select {
	case <-s.ready:
		group = peers.Unseal(s.router.Peers())
	default:
	}
	group.Accept(w, r, func() { connOf(r).setInUse(true) })
}

// reloadAll asks the peers only once this instance has taken its own file, so that a bad change stops at the first.
func (s *Server) reloadAll(ctx context.Context) error {
	group := peers.Unseal(s.router.Peers())
	before := group.Members()
	if err := s.reload(); err != nil {
		return err
	}
	// An address that the reload has added or removed is left out, and so is a peer that is about to stop.
	members := slices.DeleteFunc(group.Members(), func(m peers.Member) bool {
		return m.State.Draining || m.Err != nil && !slices.ContainsFunc(before, func(was peers.Member) bool { return was.Address == m.Address })
	})
	var errs []error
	for _, reply := range reloadMethod.CallEach(ctx, group, members, true) {
		errs = append(errs, reply.Err)
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("this instance has reloaded, but %w", err)
	}
	return nil
}
