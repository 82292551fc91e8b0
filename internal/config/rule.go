package config

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/mongoroute/mongoroute/internal/config/suggest"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/shape"
)

// Rule says what becomes of the requests that it matches. Zero values do nothing.
type Rule struct {
	Name  string `key:"name,required"`
	Match Match  `key:"match"`

	MaxConcurrent  int             `key:"maxConcurrent" min:"1"`
	MaxPerSecond   int             `key:"maxPerSecond" min:"1"`
	MaxWaiting     int             `key:"maxWaiting" default:"1000" min:"0"`
	MaxTime        time.Duration   `key:"maxTime" min:"1ms" max:"500h"`
	Deny           *string         `key:"deny"`
	ReadPreference *ReadPreference `key:"readPreference"`
	ReadYourWrites *bool           `key:"readYourWrites"`
	// Final keeps later rules from the requests that this one matches.
	Final bool `key:"final" default:"false"`
}

// Match holds if each list that is given has an item that does. In names, * stands for any text.
type Match struct {
	AppName       []string `key:"appName"`
	User          []string `key:"user"`
	ClientAddress []string `key:"clientAddress"`
	Namespace     []string `key:"namespace"`
	Command       []string `key:"command"`
	Shape         []string `key:"shape"`

	Clients []netip.Prefix // ClientAddress, parsed
}

func (r *Rule) validate(d *decoder) {
	checkName(d, &r.Name)
	if r.Deny == nil {
		return
	}
	if denies, err := parseBool(*r.Deny); *r.Deny == "" || err == nil && !denies {
		d.failf(r.Deny, "takes the text that a denied client gets: write one, or remove the key to let the requests through")
	}
}

var shapeID = regexp.MustCompile(fmt.Sprintf(`^[0-9a-f]{%d}$`, shape.IDLength))

func (m *Match) validate(d *decoder) {
	for _, list := range []*[]string{&m.AppName, &m.User, &m.ClientAddress, &m.Namespace, &m.Command, &m.Shape} {
		if *list != nil && len(*list) == 0 {
			d.failf(list, "has no value: write one, or remove the key to match every request")
		}
	}
	m.Clients = parseRanges(d, &m.ClientAddress)
	for i, id := range m.Shape {
		m.Shape[i] = strings.ToLower(id)
		if !shapeID.MatchString(m.Shape[i]) {
			d.failf(&m.Shape[i], "%s is not a shape's id: copy its %d characters from mongoroute top --by shape", safeQuote(id), shape.IDLength)
		}
	}
	for i := range m.Command {
		checkCommand(d, &m.Command[i])
	}
}

// checkCommand refuses a name that would never match, which for a deny would go unnoticed.
func checkCommand(d *decoder, name *string) {
	if strings.Contains(*name, "*") {
		return
	}
	known := command.Names()
	i := slices.IndexFunc(known, func(k string) bool { return strings.EqualFold(k, *name) })
	if i < 0 {
		advice := "for one that the proxy does not know, add a * after it"
		if nearest := suggest.Nearest(*name, known); nearest != "" {
			advice = "did you mean " + nearest + "?"
		}
		d.failf(name, "%s is not a server's command, such as find, update or delete: %s", safeQuote(*name), advice)
	} else if info, _ := command.Find(known[i]); info.Local() {
		d.failf(name, "%s is answered by the proxy itself, and no rule applies to it: remove it", known[i])
	}
}

func (c *Cluster) checkRules(d *decoder) {
	first := map[string]*Rule{}
	for i := range c.Rules {
		r := &c.Rules[i]
		c.WatchesLag = c.WatchesLag || r.ReadPreference.limitsLag()
		if other := first[r.Name]; other != nil {
			d.failf(&r.Name, "the rule on line %d has this name too: rename one", d.lineOf(&other.Name))
		}
		first[r.Name] = r
		if r.Match.User != nil && c.Auth.Mode == AuthNone {
			d.failf(&r.Match.User, "can never match, since auth.mode is none: match by appName or clientAddress, or choose another mode")
		}
	}
}
