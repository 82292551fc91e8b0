package rules

import (
	"encoding/binary"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

const (
	// maxKey bounds the facts that a Matcher remembers of one request. One that has more is matched afresh.
	maxKey = 2 << 10
	// maxRemembered bounds the bytes of a Matcher, of which an entry takes about entrySize beside its key and its rules.
	maxRemembered, entrySize = 4 << 20, 128
	// maxDistinct bounds the effects of one request that are remembered, so as not to match them twice.
	maxDistinct = 4096
)

// Subject is a request, as rules see it.
type Subject struct {
	App     string
	User    auth.Name
	Address netip.Addr
	Shape   string
	Request *command.Request
}

// Matched has the rules that apply to a request, in order. It never changes.
type Matched struct {
	// All may match one of the request's effects. Only the last can deny.
	All []*Rule
	// OnSubject are those that surely match it on its own namespace. A rule for a collection
	// that it only joins, or only might name, must not move it to a secondary.
	OnSubject []*Rule
}

// Denial returns the rule that denies the request, or nil.
func (m *Matched) Denial() *Rule {
	if len(m.All) == 0 || m.All[len(m.All)-1].Deny == nil {
		return nil
	}
	return m.All[len(m.All)-1]
}

// Beyond returns the rules whose names are not among those that matched before a reload.
func (m *Matched) Beyond(before *Matched) []*Rule {
	return slices.DeleteFunc(slices.Clone(m.All), func(r *Rule) bool {
		return slices.ContainsFunc(before.All, func(old *Rule) bool { return old.State == r.State })
	})
}

// KeepsPlace reports whether a request that has these turns, and waits at that limiter, is where these rules would have it.
// If so, it returns the rules that it has yet to pass.
func (m *Matched) KeepsPlace(taken []*Limiter, awaited *Limiter) (due []*Rule, ok bool) {
	for i, r := range m.All {
		switch {
		case !r.Limited():
		case len(taken) == 0:
			return m.All[i:], &r.Limiter == awaited
		case taken[0] != &r.Limiter:
			return nil, false
		default:
			taken = taken[1:]
		}
	}
	return nil, false
}

var nothing Matched

// Matcher remembers which rules match, so that a request's cost does not grow with their number. Its key holds every
// fact that matching reads, each with its length, so no request can stand in for another. The zero value is ready.
type Matcher struct {
	of    *Set
	known map[string]*Matched
	bytes int
	key   []byte
}

// Match returns the rules of set that apply.
func (m *Matcher) Match(set *Set, s *Subject) *Matched {
	if len(set.Rules) == 0 {
		return &nothing
	}
	if m.of != set || m.bytes >= maxRemembered {
		m.of, m.known, m.bytes = set, map[string]*Matched{}, 0
	}
	m.describe(s)
	if len(m.key) > maxKey {
		return set.match(s)
	}
	matched := m.known[string(m.key)]
	if matched == nil {
		matched = set.match(s)
		m.known[string(m.key)] = matched
		m.bytes += entrySize + len(m.key) + 8*(cap(matched.All)+cap(matched.OnSubject))
	}
	return matched
}

func (m *Matcher) describe(s *Subject) {
	key := appendText(appendText(appendText(m.key[:0], s.App), s.User.User), s.User.DB)
	if m.of.byShape {
		key = appendText(key, s.Shape)
	}
	if m.of.byAddress {
		address := s.Address.As16()
		key = append(append(key, byte(s.Address.BitLen())), address[:]...)
	}
	key = appendText(key, s.Request.CanonicalName())
	previous := len(key)
	s.Request.EachEffect(func(e command.Effect) {
		start := len(key)
		if start > maxKey {
			return
		}
		key = appendEffect(key, e)
		if string(key[start:]) == string(key[previous:start]) {
			key = key[:start]
		} else {
			previous = start
		}
	})
	m.key = key
}

func appendText[T string | []byte](key []byte, text T) []byte {
	return append(binary.AppendUvarint(key, uint64(len(text))), text...)
}

func appendEffect(key []byte, e command.Effect) []byte {
	return appendText(appendText(appendText(append(key, byte(e.Scope)), e.Like), e.DB), e.Collection)
}

// certainty is how well a rule matches an effect.
type certainty uint8

const (
	no certainty = iota
	perhaps
	surely
)

// match takes each effect through the rules by itself, so that a final rule exempts only what it surely matches.
func (s *Set) match(subject *Subject) *Matched {
	name, matched := string(subject.Request.CanonicalName()), new(Matched)
	candidates := slices.DeleteFunc(slices.Clone(s.Rules), func(r *Rule) bool { return !r.matchesClient(subject) })
	applies, seen := map[*Rule]bool{}, map[string]bool{}
	var key []byte
	subject.Request.EachEffect(func(e command.Effect) {
		key = appendEffect(key[:0], e)
		if seen[string(key)] {
			return
		}
		for _, r := range candidates {
			c := r.matchesEffect(name, e)
			applies[r] = applies[r] || c != no
			if c == surely && len(seen) == 0 {
				matched.OnSubject = append(matched.OnSubject, r)
			}
			if c == surely && r.Final {
				break
			}
		}
		if len(seen) < maxDistinct {
			seen[string(key)] = true
		}
	})
	for _, r := range candidates {
		if applies[r] && matched.Denial() == nil {
			matched.All = append(matched.All, r)
		}
	}
	return matched
}

func matches(pattern *regexp.Regexp, texts ...string) bool {
	return pattern == nil || slices.ContainsFunc(texts, pattern.MatchString)
}

func (r *Rule) matchesClient(s *Subject) bool {
	m := &r.Match
	return (m.Shape == nil || slices.Contains(m.Shape, s.Shape)) &&
		(m.Clients == nil || slices.ContainsFunc(m.Clients, func(p netip.Prefix) bool { return p.Contains(s.Address.WithZone("")) })) &&
		matches(r.app, s.App) && matches(r.user, s.User.User, s.User.String())
}

func (r *Rule) matchesEffect(name string, e command.Effect) certainty {
	if !matches(r.command, name) && (e.Like == "" || !matches(r.command, e.Like)) {
		return no
	}
	if r.namespace == nil {
		return surely
	}
	db, collection := string(e.DB)+".", string(e.Collection)
	switch {
	case e.Scope == command.Anywhere:
		return r.matchesAfter("")
	case e.Scope == command.AnyCollection:
		return r.matchesAfter(db)
	case matches(r.namespace, db+collection, db+strings.TrimPrefix(collection, "system.buckets.")): // which holds a time series
		return surely
	}
	return no
}

// matchesAfter is for a namespace of which only the start is known.
func (r *Rule) matchesAfter(start string) (c certainty) {
	for _, pattern := range r.namespaces {
		head, rest, wild := strings.Cut(pattern, "*")
		switch {
		case pattern == "*.*" || wild && strings.HasPrefix(start, head) && (rest == "" || rest == ".*" && len(head) < len(start)):
			return surely
		case strings.HasPrefix(head, start) || wild && strings.HasPrefix(start, head):
			c = perhaps
		}
	}
	return c
}
