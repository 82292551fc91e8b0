package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/mongoroute/mongoroute/internal/ops/switchover"
)

// pauseState is the reply to pause and resume.
type pauseState struct {
	Cluster string `json:"cluster"`
	Paused  bool   `json:"paused"`
}

func (s *Server) pause(ctx context.Context, r *http.Request) (any, error) {
	err := s.router.Pause(ctx, r.PathValue("name"))
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("the timeout has passed and the cluster stays paused, but %w", err)
	}
	return pauseState{r.PathValue("name"), true}, err
}

func (s *Server) resume(_ context.Context, r *http.Request) (any, error) {
	force, err := forced(r)
	if err != nil {
		return nil, err
	}
	resume := s.router.Resume
	if force {
		resume = s.router.ForceResume
	}
	return pauseState{r.PathValue("name"), false}, resume(r.PathValue("name"))
}

func forced(r *http.Request) (bool, error) {
	force, err := strconv.ParseBool(cmp.Or(r.URL.Query().Get("force"), "false"))
	if err != nil {
		return false, badRequest{errors.New("force must be true or false")}
	}
	return force, nil
}

func (s *Server) switchover(ctx context.Context, r *http.Request) (result any, err error) {
	query := r.URL.Query()
	o := switchover.Options{To: query.Get("to"), Avoid: query["avoid"]}
	o.Force, err = forced(r)
	if err != nil {
		return nil, err
	}
	o.Freeze, err = durationOf(r, "freeze", 0)
	if err != nil {
		return nil, err
	}
	if step := r.PathValue("step"); step != "" {
		result, err = s.router.SwitchoverStep(ctx, r.PathValue("name"), step, o)
	} else {
		result, err = s.router.SwitchoverWith(ctx, r.PathValue("name"), o)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("the timeout has passed: %w", err)
	}
	return result, err
}

// memberState is the reply to exclude and include.
type memberState struct {
	Cluster  string `json:"cluster"`
	Member   string `json:"member"`
	Excluded bool   `json:"excluded"`
}

func (s *Server) exclude(ctx context.Context, r *http.Request) (any, error) {
	state := memberState{r.PathValue("name"), r.PathValue("member"), true}
	return state, s.router.Exclude(ctx, state.Cluster, state.Member)
}

func (s *Server) include(_ context.Context, r *http.Request) (any, error) {
	state := memberState{r.PathValue("name"), r.PathValue("member"), false}
	return state, s.router.Include(state.Cluster, state.Member)
}
