package proxy

import "github.com/mongoroute/mongoroute/internal/route"

// user is an identity upstream. Pools, sessions and pins are kept for each.
type user struct {
	id       uint64
	sessions []route.Sessions // by loop
}

func (p *Proxy) newUser() *user {
	return &user{id: p.lastUserID.Add(1), sessions: make([]route.Sessions, len(p.workers))}
}

func (u *user) ID() uint64 { return u.id }
